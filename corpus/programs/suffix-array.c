/* Indexes a generated genome with a suffix array (prefix doubling), then finds its longest repeat,
 * searches for motifs and inverts its Burrows-Wheeler transform. */
#include <stdio.h>
#include <string.h>

#define LENGTH 24000 /* includes the terminating zero, which sorts first */
#define QUERIES 1500

static char genome[LENGTH];
static int suffixes[LENGTH], rank[LENGTH], scratch[LENGTH], buckets[LENGTH + 1];
static unsigned seed = 1953;

static int draw(int bound) {
    seed ^= seed << 5;
    seed ^= seed >> 27;
    seed ^= seed << 8;
    return (int)(seed >> 4) % bound;
}

static void generate(void) {
    for (int at = 0; at < LENGTH - 1;) {
        int run = 10 + draw(90);
        int from = at > 200 && draw(3) == 0 ? draw(at - 100) : -1;
        for (; run > 0 && at < LENGTH - 1; run--)
            genome[at++] = from >= 0 ? genome[from++] : "ACGT"[draw(4)];
    }
}

/* A stable counting sort of the positions in `scratch` by rank, into `suffixes`. */
static void sort_by_rank(int classes) {
    memset(buckets, 0, sizeof(int) * (size_t)(classes + 1));
    for (int i = 0; i < LENGTH; i++)
        buckets[rank[i] + 1]++;
    for (int c = 0; c < classes; c++)
        buckets[c + 1] += buckets[c];
    for (int i = 0; i < LENGTH; i++)
        suffixes[buckets[rank[scratch[i]]]++] = scratch[i];
}

static int wrap(int at) {
    return at >= LENGTH ? at - LENGTH : at;
}

static int build(void) {
    int classes = 128, rounds = 0;
    for (int i = 0; i < LENGTH; i++) {
        rank[i] = genome[i];
        scratch[i] = i;
    }
    sort_by_rank(classes);
    for (int span = 1; classes < LENGTH; span *= 2, rounds++) {
        for (int i = 0; i < LENGTH; i++)
            scratch[i] = wrap(suffixes[i] + LENGTH - span);
        sort_by_rank(classes);
        scratch[suffixes[0]] = 0;
        classes = 1;
        for (int i = 1; i < LENGTH; i++) {
            int a = suffixes[i - 1], b = suffixes[i];
            classes += rank[a] != rank[b] || rank[wrap(a + span)] != rank[wrap(b + span)];
            scratch[b] = classes - 1;
        }
        memcpy(rank, scratch, sizeof rank);
    }
    return rounds;
}

struct repeats {
    int longest, position;
    long long distinct;
};

static struct repeats find_repeats(void) {
    struct repeats r = {0, 0, 0};
    int shared = 0;
    for (int at = 0; at < LENGTH - 1; at++) {
        int before = suffixes[rank[at] - 1];
        while (genome[at + shared] == genome[before + shared])
            shared++;
        r.distinct += LENGTH - 1 - at - shared;
        if (shared > r.longest) {
            r.longest = shared;
            r.position = at;
        }
        shared -= shared > 0;
    }
    return r;
}

/* The first suffix in [low, high) whose comparison with the motif is at least `threshold`. */
static int bound(const char *motif, size_t size, int threshold, int low, int high) {
    if (low == high)
        return low;
    int middle = low + (high - low) / 2;
    if (strncmp(genome + suffixes[middle], motif, size) >= threshold)
        return bound(motif, size, threshold, low, middle);
    return bound(motif, size, threshold, middle + 1, high);
}

static int transform_inverts(int *runs) {
    static char last[LENGTH];
    int starts[129] = {0};
    for (int i = 0; i < LENGTH; i++) {
        last[i] = genome[wrap(suffixes[i] + LENGTH - 1)];
        scratch[i] = starts[last[i] + 1]++;
        *runs += i == 0 || last[i] != last[i - 1];
    }
    for (int c = 0; c < 128; c++)
        starts[c + 1] += starts[c];
    for (int at = LENGTH - 2, row = 0; at >= 0; at--) {
        if (last[row] != genome[at])
            return 0;
        row = starts[(int)last[row]] + scratch[row];
    }
    return 1;
}

int main(void) {
    generate();
    int rounds = build(), hits = 0, runs = 0;
    struct repeats r = find_repeats();
    for (int q = 0; q < QUERIES; q++) {
        const char *motif = genome + draw(LENGTH - 20);
        size_t size = 4 + (size_t)q % 12;
        int low = bound(motif, size, 0, 0, LENGTH);
        int high = bound(motif, size, 1, low, LENGTH);
        if (low == high)
            return 1;
        hits += high - low;
    }
    if (!transform_inverts(&runs))
        return 1;
    printf("%d rounds, %lld distinct substrings\n", rounds, r.distinct);
    printf("longest repeat: %d at %d, %.12s...\n", r.longest, r.position, genome + r.position);
    printf("%d motif hits, %d runs in the transform\n", hits, runs);
    return 0;
}
