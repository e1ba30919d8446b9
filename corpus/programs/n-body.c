/* Integrates a disc of bodies around a star with the leapfrog method, using vector types, and
 * checks that energy and momentum are conserved and that the motion can be reversed. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#define BODIES 40
#define STEPS 280
#define TIME_STEP 0.004
#define SOFTENING 0.01

/* Three coordinates; the fourth lane stays zero. */
typedef double vector __attribute__((vector_size(32)));

struct body {
    vector position;
    vector velocity;
    vector acceleration;
    double mass;
};

struct totals {
    double kinetic;
    double potential;
    double momentum;
    double spin;
};

static struct body bodies[BODIES];
static uint64_t seed = 424242;

static double uniform(double low, double high) {
    seed = seed * 6364136223846793005u + 12345;
    return low + (high - low) * (double)(seed >> 11) / 9007199254740992.0;
}

static double square_length(const vector *v) {
    vector squares = *v * *v;
    return squares[0] + squares[1] + squares[2];
}

static void create_disc(void) {
    vector momentum = {0};
    bodies[0].mass = 1;
    for (int i = 1; i < BODIES; i++) {
        struct body *b = &bodies[i];
        double radius = uniform(0.5, 3);
        double angle = uniform(0, 6.283185307179586);
        double height = uniform(-0.1, 0.1);
        double speed = uniform(0.9, 1.1) / sqrt(radius);
        b->mass = uniform(0.0005, 0.004);
        b->position = (vector){radius * cos(angle), radius * sin(angle), height, 0};
        b->velocity = (vector){-sin(angle), cos(angle), 0, 0} * speed;
        momentum += b->velocity * b->mass;
    }
    bodies[0].velocity = -momentum / bodies[0].mass;
}

static void attract(struct body *all, int count) {
    for (int i = 0; i < count; i++)
        all[i].acceleration = (vector){0};
    for (int i = 0; i < count; i++) {
        for (int j = i + 1; j < count; j++) {
            vector gap = all[j].position - all[i].position;
            double squared = square_length(&gap) + SOFTENING;
            vector pull = gap * (1 / (squared * sqrt(squared)));
            all[i].acceleration += pull * all[j].mass;
            all[j].acceleration -= pull * all[i].mass;
        }
    }
}

static void advance(struct body *all, int count, int steps, double dt) {
    attract(all, count);
    while (steps-- > 0) {
        for (int i = 0; i < count; i++) {
            all[i].velocity += all[i].acceleration * (dt / 2);
            all[i].position += all[i].velocity * dt;
        }
        attract(all, count);
        for (int i = 0; i < count; i++)
            all[i].velocity += all[i].acceleration * (dt / 2);
    }
}

static struct totals measure(const struct body *all, int count) {
    struct totals t = {0, 0, 0, 0};
    vector momentum = {0};
    for (int i = 0; i < count; i++) {
        const struct body *b = &all[i];
        t.kinetic += b->mass * square_length(&b->velocity) / 2;
        t.spin += b->mass * (b->position[0] * b->velocity[1] - b->position[1] * b->velocity[0]);
        momentum += b->velocity * b->mass;
        for (int j = 0; j < i; j++) {
            vector gap = all[j].position - b->position;
            t.potential -= b->mass * all[j].mass / sqrt(square_length(&gap) + SOFTENING);
        }
    }
    t.momentum = sqrt(square_length(&momentum));
    return t;
}

static int conserved(struct totals before, struct totals after) {
    double drift = (after.kinetic + after.potential) / (before.kinetic + before.potential) - 1;
    return fabs(drift) < 1e-4 && fabs(after.spin - before.spin) < 1e-9 && after.momentum < 1e-9;
}

static void report(const char *label, struct totals t) {
    printf("%s: kinetic %.6f, potential %.6f, spin %.6f\n", label, t.kinetic, t.potential, t.spin);
}

int main(void) {
    vector origin[BODIES];
    create_disc();
    for (int i = 0; i < BODIES; i++)
        origin[i] = bodies[i].position;
    struct totals start = measure(bodies, BODIES);
    report("start", start);

    advance(bodies, BODIES, STEPS, TIME_STEP);
    struct totals end = measure(bodies, BODIES);
    report("end", end);
    const struct body *last = &bodies[BODIES - 1];
    printf("last body at %.4f %.4f %.4f\n", last->position[0], last->position[1],
           last->position[2]);

    advance(bodies, BODIES, STEPS, -TIME_STEP);
    int returned = 0;
    for (int i = 0; i < BODIES; i++) {
        vector error = bodies[i].position - origin[i];
        returned += square_length(&error) < 1e-16;
    }
    printf("%d of %d bodies returned to their start\n", returned, BODIES);
    return conserved(start, end) && returned == BODIES ? 0 : 1;
}
