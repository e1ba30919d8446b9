/* Traces a scene of spheres, a box and a chequered floor, with shadows and reflections, and prints
 * the mean colour of each quarter of the picture. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>

#define WIDTH 100
#define HEIGHT 76
#define BOUNCES 4
#define RING 6
#define NEAR 1e-6
#define MISS 1e30

typedef struct {
    double x, y, z;
} vec;

typedef struct {
    vec origin, direction;
} ray;

typedef struct {
    enum { SPHERE, FLOOR, BOX } form;
    union {
        struct {
            vec centre;
            double radius;
        } sphere;
        struct {
            vec low, high;
        } box;
        double height;
    };
    vec colour;
    double mirror;
} shape;

static const struct {
    vec position, colour;
} lights[] = {
    {{-4.3, 6.1, -3.7}, {0.8, 0.75, 0.6}},
    {{5.2, 4.4, -1.9}, {0.25, 0.3, 0.45}},
};

static shape scene[RING + 3];
static int shape_count;

static vec plus(vec a, vec b) {
    return (vec){a.x + b.x, a.y + b.y, a.z + b.z};
}

static vec minus(vec a, vec b) {
    return (vec){a.x - b.x, a.y - b.y, a.z - b.z};
}

static vec scaled(vec a, double by) {
    return (vec){a.x * by, a.y * by, a.z * by};
}

static vec tinted(vec a, vec b) {
    return (vec){a.x * b.x, a.y * b.y, a.z * b.z};
}

static double dot(vec a, vec b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

static vec unit(vec a) {
    return scaled(a, 1 / sqrt(dot(a, a)));
}

static void clip(double from, double step, double low, double high, double *enter, double *leave) {
    if (fabs(step) < 1e-12) {
        if (from < low || from > high)
            *leave = -MISS;
        return;
    }
    double a = ((step > 0 ? low : high) - from) / step;
    double b = ((step > 0 ? high : low) - from) / step;
    *enter = a > *enter ? a : *enter;
    *leave = b < *leave ? b : *leave;
}

static double distance_to(const shape *s, ray r) {
    double t = -MISS;
    switch (s->form) {
    case SPHERE: {
        vec gap = minus(s->sphere.centre, r.origin);
        double along = dot(gap, r.direction);
        double inside = s->sphere.radius * s->sphere.radius - dot(gap, gap) + along * along;
        if (inside > 0)
            t = along - sqrt(inside);
        break;
    }
    case FLOOR:
        if (r.direction.y < -1e-3)
            t = (s->height - r.origin.y) / r.direction.y;
        break;
    case BOX: {
        double leave = MISS;
        clip(r.origin.x, r.direction.x, s->box.low.x, s->box.high.x, &t, &leave);
        clip(r.origin.y, r.direction.y, s->box.low.y, s->box.high.y, &t, &leave);
        clip(r.origin.z, r.direction.z, s->box.low.z, s->box.high.z, &t, &leave);
        if (t > leave)
            return MISS;
        break;
    }
    }
    return t > NEAR ? t : MISS;
}

static double face(double at, double low, double high) {
    return (fabs(at - high) < NEAR) - (fabs(at - low) < NEAR);
}

static vec normal_at(const shape *s, vec p) {
    if (s->form == SPHERE)
        return unit(minus(p, s->sphere.centre));
    if (s->form == FLOOR)
        return (vec){0, 1, 0};
    vec low = s->box.low, high = s->box.high;
    return unit((vec){face(p.x, low.x, high.x), face(p.y, low.y, high.y),
                      face(p.z, low.z, high.z)});
}

static bool blocked(ray r, double limit) {
    for (int i = 0; i < shape_count; i++)
        if (distance_to(&scene[i], r) < limit)
            return true;
    return false;
}

static vec trace(ray r, int bounces) {
    const shape *hit = NULL;
    double nearest = MISS;
    for (int i = 0; i < shape_count; i++) {
        double t = distance_to(&scene[i], r);
        if (t < nearest) {
            nearest = t;
            hit = &scene[i];
        }
    }
    if (!hit)
        return plus((vec){0.5, 0.6, 0.8}, scaled((vec){-0.3, -0.2, 0.1}, r.direction.y));

    vec point = plus(r.origin, scaled(r.direction, nearest));
    vec normal = normal_at(hit, point);
    vec bounce = minus(r.direction, scaled(normal, 2 * dot(r.direction, normal)));
    vec surface = hit->colour;
    if (hit->form == FLOOR && ((long)floor(point.x) + (long)floor(point.z)) % 2)
        surface = scaled(surface, 0.3);
    vec colour = scaled(surface, 0.1);
    for (size_t i = 0; i < sizeof lights / sizeof *lights; i++) {
        vec gap = minus(lights[i].position, point);
        vec towards = unit(gap);
        double facing = dot(normal, towards);
        if (facing <= 0 || blocked((ray){point, towards}, sqrt(dot(gap, gap))))
            continue;
        colour = plus(colour, scaled(tinted(surface, lights[i].colour), facing));
        double glint = dot(bounce, towards);
        if (glint > 0.8)
            colour = plus(colour, scaled(lights[i].colour, pow(glint, 40)));
    }
    if (bounces > 0 && hit->mirror > 0)
        colour = plus(colour, scaled(trace((ray){point, bounce}, bounces - 1), hit->mirror));
    return colour;
}

static void build_scene(void) {
    scene[shape_count++] = (shape){FLOOR, .height = -0.013, .colour = {0.9, 0.9, 0.8}, 0.2};
    scene[shape_count++] = (shape){SPHERE, .sphere = {{0.1, 1.53, 0.2}, 0.83},
                                   .colour = {0.2, 0.2, 0.2}, 0.7};
    scene[shape_count++] = (shape){BOX, .box = {{-0.71, 0, -0.53}, {0.87, 0.69, 0.91}},
                                   .colour = {0.7, 0.4, 0.2}, 0};
    for (int i = 0; i < RING; i++) {
        double angle = 0.3 + i * 6.283185307179586 / RING;
        vec centre = {2.2 * cos(angle), 0.55, 2.2 * sin(angle)};
        vec colour = {0.5 + 0.4 * cos(angle), 0.5 + 0.4 * sin(angle), 0.1 * i};
        scene[shape_count++] = (shape){SPHERE, .sphere = {centre, 0.55}, colour, i % 2 * 0.4};
    }
}

int main(void) {
    const vec eye = {0.317, 2.213, -6.071};
    vec quarters[4] = {{0, 0, 0}};
    build_scene();
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            vec through = {(x + 0.5 - WIDTH / 2) / WIDTH, (HEIGHT / 5 - y - 0.37) / WIDTH, 1.03};
            vec *sum = &quarters[(y >= HEIGHT / 2) * 2 + (x >= WIDTH / 2)];
            *sum = plus(*sum, trace((ray){eye, unit(through)}, BOUNCES));
        }
    }
    for (int q = 0; q < 4; q++) {
        vec mean = scaled(quarters[q], 4.0 / (WIDTH * HEIGHT));
        printf("quarter %d: %.4f %.4f %.4f\n", q, mean.x, mean.y, mean.z);
    }
    return 0;
}
