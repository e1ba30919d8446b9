/* Finds the strongly connected components of a sparse directed graph (Tarjan) and shortest paths
 * in it (Dijkstra, checked against Bellman-Ford). */
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define VERTICES 1500
#define EDGES (VERTICES * 3)
#define SOURCES 14
#define FAR INT_MAX

struct edge {
    int from, to, cost;
};

struct queue {
    int size;
    int vertex[VERTICES];
    int position[VERTICES];
    const int *key;
};

static struct edge edges[EDGES], sorted[EDGES];
static int first[VERTICES + 1];
static int component[VERTICES], component_size[VERTICES], component_count;
static unsigned seed = 20011;

static int random_below(int bound) {
    seed = seed * 747796405u + 2891336453u;
    return (int)((seed >> 10 ^ seed >> 21) % (unsigned)bound);
}

static void build_graph(void) {
    int next[VERTICES];
    for (int i = 0; i < EDGES; i++) {
        struct edge *e = &edges[i];
        e->from = random_below(VERTICES);
        int reach = i % 4 ? 30 : VERTICES;
        e->to = (e->from + VERTICES - 10 + random_below(reach)) % VERTICES;
        e->cost = 1 + random_below(i % 4 ? 20 : 200);
        first[e->from + 1]++;
    }
    for (int v = 0; v < VERTICES; v++)
        first[v + 1] += first[v];
    memcpy(next, first, sizeof next);
    for (int i = 0; i < EDGES; i++)
        sorted[next[edges[i].from]++] = edges[i];
}

static void find_components(void) {
    static int order[VERTICES], low[VERTICES], cursor[VERTICES], path[VERTICES], open[VERTICES];
    int clock = 0, open_count = 0;
    for (int root = 0; root < VERTICES; root++) {
        int depth = 0;
        if (!order[root])
            path[depth++] = root;
        while (depth > 0) {
            int v = path[depth - 1];
            if (!order[v]) {
                order[v] = low[v] = ++clock;
                cursor[v] = first[v];
                component[v] = -1;
                open[open_count++] = v;
            }
            if (cursor[v] < first[v + 1]) {
                int w = sorted[cursor[v]++].to;
                if (!order[w])
                    path[depth++] = w;
                else if (component[w] < 0 && order[w] < low[v])
                    low[v] = order[w];
                continue;
            }
            if (--depth > 0 && low[v] < low[path[depth - 1]])
                low[path[depth - 1]] = low[v];
            if (low[v] != order[v])
                continue;
            while (component[v] < 0) {
                component[open[--open_count]] = component_count;
                component_size[component_count]++;
            }
            component_count++;
        }
    }
}

static void settle(struct queue *q, int at, int v) {
    q->vertex[at] = v;
    q->position[v] = at;
}

static void rise(struct queue *q, int at, int v) {
    while (at > 0 && q->key[q->vertex[(at - 1) / 4]] > q->key[v]) {
        settle(q, at, q->vertex[(at - 1) / 4]);
        at = (at - 1) / 4;
    }
    settle(q, at, v);
}

/* The heap has four children to a node. */
static int take_nearest(struct queue *q) {
    int nearest = q->vertex[0], v = q->vertex[--q->size], at = 0;
    while (4 * at + 1 < q->size) {
        int best = 4 * at + 1;
        for (int c = best + 1; c <= 4 * at + 4 && c < q->size; c++)
            if (q->key[q->vertex[c]] < q->key[q->vertex[best]])
                best = c;
        if (q->key[q->vertex[best]] >= q->key[v])
            break;
        settle(q, at, q->vertex[best]);
        at = best;
    }
    settle(q, at, v);
    return nearest;
}

static void start_from(int source, int *distance) {
    for (int v = 0; v < VERTICES; v++)
        distance[v] = FAR;
    distance[source] = 0;
}

static void dijkstra(int source, int *distance) {
    static struct queue q;
    start_from(source, distance);
    q.key = distance;
    q.size = 1;
    settle(&q, 0, source);
    while (q.size > 0) {
        int v = take_nearest(&q);
        for (int i = first[v]; i < first[v + 1]; i++) {
            int w = sorted[i].to, through = distance[v] + sorted[i].cost;
            if (through >= distance[w])
                continue;
            int at = distance[w] == FAR ? q.size++ : q.position[w];
            distance[w] = through;
            rise(&q, at, w);
        }
    }
}

static int bellman_ford(int source, int *distance) {
    int rounds = 0;
    start_from(source, distance);
    for (bool changed = true; changed; rounds++) {
        changed = false;
        for (const struct edge *e = edges; e != edges + EDGES; e++) {
            if (distance[e->from] != FAR && distance[e->from] + e->cost < distance[e->to]) {
                distance[e->to] = distance[e->from] + e->cost;
                changed = true;
            }
        }
    }
    return rounds;
}

int main(void) {
    static int distance[VERTICES], reference[VERTICES];
    build_graph();
    find_components();
    int largest = 0, source = 0, reached = 0;
    long long total = 0;
    for (int c = 0; c < component_count; c++)
        if (component_size[c] > component_size[largest])
            largest = c;
    for (int i = 0; i < EDGES; i++)
        if (component[edges[i].from] < component[edges[i].to])
            return 1;
    for (int s = 0; s < SOURCES; s++) {
        do
            source = random_below(VERTICES);
        while (component[source] != largest);
        dijkstra(source, distance);
        for (int v = 0; v < VERTICES; v++) {
            if (distance[v] != FAR) {
                reached++;
                total += distance[v];
            } else if (component[v] == largest) {
                return 1;
            }
        }
    }
    int rounds = bellman_ford(source, reference);
    printf("%d components, the largest of %d\n", component_count, component_size[largest]);
    printf("%d paths of total length %lld, %d rounds to confirm\n", reached, total, rounds);
    return memcmp(distance, reference, sizeof distance) != 0;
}
