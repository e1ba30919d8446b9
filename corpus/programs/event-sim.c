/* Simulates a workshop of machines with queues, rework and breakdowns. Events are callbacks held
 * in a skew heap. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define JOBS 6500
#define STATIONS 5
#define QUEUE_SIZE 8
#define MAX_EVENTS 64
#define LEAVE (-1)

struct world;
struct station;

struct job {
    long arrived;
    unsigned rush : 1;
    unsigned reworks : 3;
};

union payload {
    struct job job;
    long duration;
};

typedef void handler(struct world *, struct station *, union payload);

struct event {
    long time, serial;
    handler *fire;
    struct station *station;
    union payload payload;
    struct event *left, *right;
};

struct station {
    const char *name;
    int idle, mean_time;
    int (*route)(struct world *, struct job *);
    bool broken;
    int front, waiting;
    struct job queue[QUEUE_SIZE];
    long served, busy_time;
};

struct world {
    long now, serial;
    uint64_t seed;
    struct event *agenda, *spare;
    struct event pool[MAX_EVENTS];
    struct station stations[STATIONS];
    long created, finished, turned_away, total_stay, longest_stay;
    uint32_t journal;
};

static int chance(struct world *w, int bound) {
    w->seed ^= w->seed >> 12;
    w->seed ^= w->seed << 25;
    w->seed ^= w->seed >> 27;
    return (int)(w->seed >> 40) % bound;
}

static long delay(struct world *w, int mean) {
    int first = chance(w, mean);
    return 1 + first + chance(w, mean);
}

/* Folds the time and `count` long values into a digest of everything that happened. */
static void note(struct world *w, int count, ...) {
    va_list values;
    va_start(values, count);
    w->journal += (uint32_t)w->now;
    while (count-- > 0)
        w->journal = (w->journal << 5 | w->journal >> 27) ^ (uint32_t)va_arg(values, long);
    va_end(values);
}

static struct event *meld(struct event *a, struct event *b) {
    if (!a || !b)
        return a ? a : b;
    if (b->time < a->time || (b->time == a->time && b->serial < a->serial))
        return meld(b, a);
    struct event *merged = meld(a->right, b);
    a->right = a->left;
    a->left = merged;
    return a;
}

static void schedule(struct world *w, long wait, handler *fire, struct station *s,
                     union payload payload) {
    struct event *e = w->spare;
    if (__builtin_expect(!e, 0))
        exit(2);
    w->spare = e->left;
    *e = (struct event){w->now + wait, w->serial++, fire, s, payload, NULL, NULL};
    w->agenda = meld(w->agenda, e);
}

static handler on_finish, on_breakdown;

static void start_work(struct world *w, struct station *s) {
    while (s->waiting > 0 && s->idle > 0 && !s->broken) {
        struct job job = s->queue[s->front];
        long duration = delay(w, s->mean_time);
        s->front = (s->front + 1) % QUEUE_SIZE;
        s->waiting--;
        s->idle--;
        s->busy_time += duration;
        schedule(w, duration, on_finish, s, (union payload){.job = job});
    }
}

static void enqueue(struct world *w, struct station *s, struct job job) {
    if (s->waiting == QUEUE_SIZE) {
        w->turned_away++;
        note(w, 1, job.arrived);
        return;
    }
    if (job.rush) {
        s->front = (s->front + QUEUE_SIZE - 1) % QUEUE_SIZE;
        s->queue[s->front] = job;
    } else {
        s->queue[(s->front + s->waiting) % QUEUE_SIZE] = job;
    }
    s->waiting++;
    start_work(w, s);
}

static void on_finish(struct world *w, struct station *s, union payload p) {
    int next = s->route(w, &p.job);
    s->idle++;
    s->served++;
    if (next == LEAVE) {
        long stay = w->now - p.job.arrived;
        w->finished++;
        w->total_stay += stay;
        if (stay > w->longest_stay)
            w->longest_stay = stay;
        note(w, 3, stay, (long)p.job.rush, (long)p.job.reworks);
    } else {
        enqueue(w, &w->stations[next], p.job);
    }
    start_work(w, s);
}

static void on_arrival(struct world *w, struct station *s, union payload p) {
    enqueue(w, s, (struct job){.arrived = w->now, .rush = chance(w, 10) == 0});
    if (++w->created < JOBS)
        schedule(w, delay(w, (int)p.duration), on_arrival, s, p);
}

static void on_repair(struct world *w, struct station *s, union payload p) {
    s->broken = false;
    note(w, 2, p.duration, (long)s->waiting);
    start_work(w, s);
    if (w->created < JOBS)
        schedule(w, delay(w, 3000), on_breakdown, s, p);
}

static void on_breakdown(struct world *w, struct station *s, union payload p) {
    s->broken = true;
    schedule(w, delay(w, (int)p.duration), on_repair, s, p);
}

static int to_shorter_queue(struct world *w, struct job *job) {
    return job->rush || w->stations[1].waiting <= w->stations[2].waiting ? 1 : 2;
}

static int to_inspection(struct world *w, struct job *job) {
    return job->rush && chance(w, 2) ? 4 : 3;
}

static int pass_or_rework(struct world *w, struct job *job) {
    if (job->reworks == 3 || chance(w, 100) >= 15)
        return 4;
    job->reworks++;
    return to_shorter_queue(w, job);
}

static int to_exit(struct world *w, struct job *job) {
    (void)w;
    (void)job;
    return LEAVE;
}

int main(void) {
    static struct world w = {
        .seed = 0x5eed5eed5eedu,
        .stations = {
            {.name = "saw", .idle = 2, .mean_time = 30, .route = to_shorter_queue},
            {.name = "lathe", .idle = 2, .mean_time = 55, .route = to_inspection},
            {.name = "mill", .idle = 2, .mean_time = 70, .route = to_inspection},
            {.name = "gauge", .idle = 1, .mean_time = 15, .route = pass_or_rework},
            {.name = "paint", .idle = 3, .mean_time = 48, .route = to_exit},
        },
    };
    for (int i = 0; i < MAX_EVENTS; i++) {
        w.pool[i].left = w.spare;
        w.spare = &w.pool[i];
    }
    schedule(&w, 0, on_arrival, &w.stations[0], (union payload){.duration = 20});
    for (int i = 0; i < STATIONS; i++)
        schedule(&w, delay(&w, 3000), on_breakdown, &w.stations[i],
                 (union payload){.duration = 60 + 20 * i});
    while (w.agenda) {
        struct event *top = w.agenda, e = *top;
        w.agenda = meld(e.left, e.right);
        top->left = w.spare;
        w.spare = top;
        w.now = e.time;
        e.fire(&w, e.station, e.payload);
    }
    for (const struct station *s = w.stations; s != w.stations + STATIONS; s++)
        printf("%-5s served %ld, busy %ld\n", s->name, s->served, s->busy_time);
    printf("%ld finished, %ld turned away, stay %ld on average and %ld at most\n", w.finished,
           w.turned_away, w.total_stay / w.finished, w.longest_stay);
    printf("%ld events, journal %08x\n", w.serial, w.journal);
    return w.finished + w.turned_away != JOBS;
}
