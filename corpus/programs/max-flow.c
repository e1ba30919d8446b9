/* Computes maximum flows through layered networks with Dinic's algorithm, and checks each against
 * its minimum cut and the conservation of flow. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define NETWORKS 4
#define WIDTH 21

/* Arcs are stored in pairs: arc i ^ 1 is the reverse of arc i. */
typedef struct {
    int head, next;
    int capacity, flow;
} arc;

typedef struct {
    int nodes, source, sink;
    int arc_count, arc_room;
    arc *arcs;
    int *first, *current, *level, *queue;
} network;

static uint64_t seed = 0x1234abcd5678u;

static int between(int low, int high) {
    seed ^= seed << 7;
    seed ^= seed >> 9;
    return low + (int)((seed >> 16) % (uint64_t)(high - low + 1));
}

static void *checked(void *memory) {
    if (!memory)
        exit(2);
    return memory;
}

static network create(int nodes) {
    network n = {.nodes = nodes, .source = nodes - 2, .sink = nodes - 1};
    n.first = checked(malloc(4 * (size_t)nodes * sizeof(int)));
    n.current = n.first + nodes;
    n.level = n.current + nodes;
    n.queue = n.level + nodes;
    for (int v = 0; v < nodes; v++)
        n.first[v] = -1;
    return n;
}

static void add_arc(network *n, int tail, int head, int capacity) {
    if (n->arc_count == n->arc_room) {
        n->arc_room = n->arc_room ? 2 * n->arc_room : 64;
        n->arcs = checked(realloc(n->arcs, (size_t)n->arc_room * sizeof(arc)));
    }
    n->arcs[n->arc_count] = (arc){head, n->first[tail], capacity, 0};
    n->first[tail] = n->arc_count++;
}

static void join(network *n, int tail, int head, int capacity) {
    add_arc(n, tail, head, capacity);
    add_arc(n, head, tail, 0);
}

static network layered(int layers) {
    network n = create(layers * WIDTH + 2);
    for (int x = 0; x < WIDTH; x++) {
        join(&n, n.source, x, between(40, 120));
        join(&n, (layers - 1) * WIDTH + x, n.sink, between(40, 120));
    }
    for (int v = 0; v < (layers - 1) * WIDTH; v++) {
        int row = v - v % WIDTH;
        for (int k = 0; k < 3; k++) {
            int column = between(0, WIDTH - 1);
            join(&n, v, row + WIDTH + column, between(1, 50));
        }
        join(&n, v, row + (v + 1) % WIDTH, between(1, 12));
    }
    return n;
}

static int label_levels(network *n) {
    int read = 0, write = 0;
    for (int v = 0; v < n->nodes; v++) {
        n->level[v] = -1;
        n->current[v] = n->first[v];
    }
    n->level[n->source] = 0;
    n->queue[write++] = n->source;
    while (read < write) {
        int v = n->queue[read++];
        for (int i = n->first[v]; i >= 0; i = n->arcs[i].next) {
            const arc *a = &n->arcs[i];
            if (a->flow < a->capacity && n->level[a->head] < 0) {
                n->level[a->head] = n->level[v] + 1;
                n->queue[write++] = a->head;
            }
        }
    }
    return n->level[n->sink] >= 0;
}

static int augment(network *n, int v, int limit) {
    if (v == n->sink)
        return limit;
    for (int *i = &n->current[v]; *i >= 0; *i = n->arcs[*i].next) {
        arc *a = &n->arcs[*i];
        int spare = a->capacity - a->flow;
        if (spare == 0 || n->level[a->head] != n->level[v] + 1)
            continue;
        int sent = augment(n, a->head, spare < limit ? spare : limit);
        if (sent > 0) {
            a->flow += sent;
            n->arcs[*i ^ 1].flow -= sent;
            return sent;
        }
    }
    return 0;
}

/* After the last labelling, the labelled nodes are the source's side of a minimum cut. */
static int is_maximal(const network *n, int flow) {
    int cut = 0;
    for (int v = 0; v < n->nodes; v++) {
        int outflow = 0;
        for (int i = n->first[v]; i >= 0; i = n->arcs[i].next) {
            arc a = n->arcs[i];
            outflow += a.flow;
            if (n->level[v] >= 0 && n->level[a.head] < 0)
                cut += a.capacity;
        }
        if (outflow != (v == n->source ? flow : v == n->sink ? -flow : 0))
            return 0;
    }
    return cut == flow;
}

int main(void) {
    for (int k = 0; k < NETWORKS; k++) {
        network n = layered(12 + 3 * k);
        int flow = 0, phases = 0, paths = 0;
        for (; label_levels(&n); phases++)
            for (int sent; (sent = augment(&n, n.source, 1 << 30)) > 0; paths++)
                flow += sent;
        int good = is_maximal(&n, flow);
        printf("%d nodes: flow %d, %d phases, %d paths\n", n.nodes, flow, phases, paths);
        free(n.arcs);
        free(n.first);
        if (!good)
            return 1;
    }
    return 0;
}
