/* Sorts records under several comparators with generic quicksort, merge sort and heapsort, and
 * checks each result against the C library's qsort. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RECORDS 1200
#define MAX_ITEM 64
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

struct record {
    int id;
    int balance;
    struct {
        unsigned year : 12, month : 4, day : 5;
    } opened;
    char name[12];
};

typedef int comparator(const void *, const void *);
typedef void sorter(void *, size_t, size_t, comparator *);

static unsigned long comparisons;

static int order(int a, int b) {
    return (a > b) - (a < b);
}

/* Every comparator falls back on the id, so that there is only one sorted order. */
static int by_balance(const void *left, const void *right) {
    const struct record *a = left, *b = right;
    comparisons++;
    return a->balance != b->balance ? order(b->balance, a->balance) : order(a->id, b->id);
}

static int by_name(const void *left, const void *right) {
    const struct record *a = left, *b = right;
    int result = strcmp(a->name, b->name);
    comparisons++;
    return result ? result : order(a->id, b->id);
}

static int by_date(const void *left, const void *right) {
    const struct record *a = left, *b = right;
    comparisons++;
    if (a->opened.year != b->opened.year)
        return order(a->opened.year, b->opened.year);
    if (a->opened.month != b->opened.month)
        return order(a->opened.month, b->opened.month);
    if (a->opened.day != b->opened.day)
        return order(a->opened.day, b->opened.day);
    return order(a->id, b->id);
}

static void exchange(char *a, char *b, size_t size) {
    char held[MAX_ITEM];
    memcpy(held, a, size);
    memmove(a, b, size);
    memcpy(b, held, size);
}

static void insertion_sort(char *base, size_t count, size_t size, comparator *compare) {
    char held[MAX_ITEM];
    for (size_t i = 1; i < count; i++) {
        size_t at = i;
        while (at > 0 && compare(base + (at - 1) * size, base + i * size) > 0)
            at--;
        memcpy(held, base + i * size, size);
        memmove(base + (at + 1) * size, base + at * size, (i - at) * size);
        memcpy(base + at * size, held, size);
    }
}

static void quick_sort(void *items, size_t count, size_t size, comparator *compare) {
    char *base = items;
    if (count <= 8) {
        insertion_sort(base, count, size, compare);
        return;
    }
    size_t low = 0, high = count;
    exchange(base, base + count / 2 * size, size);
    for (;;) {
        do
            low++;
        while (low < count && compare(base + low * size, base) < 0);
        do
            high--;
        while (compare(base + high * size, base) > 0);
        if (low >= high)
            break;
        exchange(base + low * size, base + high * size, size);
    }
    exchange(base, base + high * size, size);
    quick_sort(base, high, size, compare);
    quick_sort(base + (high + 1) * size, count - high - 1, size, compare);
}

static void merge_sort(void *items, size_t count, size_t size, comparator *compare) {
    char *spare = malloc(count * size), *from = items, *to = spare;
    if (!spare)
        exit(2);
    for (size_t run = 1; run < count; run *= 2) {
        for (size_t start = 0; start < count; start += 2 * run) {
            size_t middle = start + run < count ? start + run : count;
            size_t end = middle + run < count ? middle + run : count;
            for (size_t i = start, j = middle, out = start; out < end; out++) {
                int first = j == end ||
                            (i < middle && compare(from + i * size, from + j * size) <= 0);
                memcpy(to + out * size, from + (first ? i++ : j++) * size, size);
            }
        }
        char *filled = to;
        to = from;
        from = filled;
    }
    if (from == spare)
        memcpy(items, spare, count * size);
    free(spare);
}

static void sink(char *base, size_t at, size_t count, size_t size, comparator *compare) {
    size_t child = 2 * at + 1;
    if (child + 1 < count && compare(base + child * size, base + (child + 1) * size) < 0)
        child++;
    if (child >= count || compare(base + at * size, base + child * size) >= 0)
        return;
    exchange(base + at * size, base + child * size, size);
    sink(base, child, count, size, compare);
}

static void heap_sort(void *items, size_t count, size_t size, comparator *compare) {
    char *base = items;
    for (size_t at = count / 2; at-- > 0;)
        sink(base, at, count, size, compare);
    while (count-- > 1) {
        exchange(base, base + count * size, size);
        sink(base, 0, count, size, compare);
    }
}

static void invent(struct record *r, int id) {
    uint64_t bits = (uint64_t)(id + 17) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 31) * 0xa0761d6478bd642fu;
    bits ^= bits >> 33;
    r->id = id;
    r->balance = (int)(bits % 9001) - 2000;
    r->opened.year = 1990 + bits / 9001 % 30;
    r->opened.month = 1 + (bits >> 20) % 12;
    r->opened.day = 1 + (bits >> 26) % 28;
    for (int i = 0; i < 4 + id % 6; i++)
        r->name[i] = (i % 2 ? "aeio" : "hlrt")[bits >> (40 + 2 * i) & 3];
}

int main(void) {
    static const struct {
        const char *name;
        comparator *compare;
    } keys[] = {{"balance", by_balance}, {"name", by_name}, {"date", by_date}};
    static sorter *const sorters[] = {quick_sort, merge_sort, heap_sort};
    static struct record original[RECORDS], expected[RECORDS], work[RECORDS];
    for (int i = 0; i < RECORDS; i++)
        invent(&original[i], i);
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        uint32_t digest = 0;
        memcpy(expected, original, sizeof expected);
        qsort(expected, RECORDS, sizeof *expected, keys[k].compare);
        printf("by %s:", keys[k].name);
        for (size_t s = 0; s < COUNT_OF(sorters); s++) {
            memcpy(work, original, sizeof work);
            comparisons = 0;
            sorters[s](work, RECORDS, sizeof *work, keys[k].compare);
            for (int i = 0; i < RECORDS; i++) {
                if (work[i].id != expected[i].id)
                    return 1;
                digest = digest * 131 + (uint32_t)work[i].id;
            }
            printf(" %lu", comparisons);
        }
        printf(" comparisons, first %s, digest %08x\n", work[0].name, digest);
    }
    return 0;
}
