/* Counts words in a growing Robin Hood hash table keyed by CRC-32, with deletions mixed in. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPERATIONS 40000
#define VOCABULARY 3000
#define KEY_SIZE 16

struct slot {
    uint32_t hash;
    unsigned count : 20;
    unsigned distance : 11;
    unsigned used : 1;
    char key[KEY_SIZE];
};

struct table {
    struct slot *slots;
    size_t mask;
    size_t size;
    unsigned long probes;
};

static uint32_t crc_table[256];

static void prepare_crc(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t r = byte;
        for (int bit = 0; bit < 8; bit++)
            r = r >> 1 ^ (r & 1 ? 0xedb88320u : 0);
        crc_table[byte] = r;
    }
}

static uint32_t crc32(const char *text) {
    uint32_t r = ~0u;
    for (; *text; text++)
        r = r >> 8 ^ crc_table[(r ^ (uint8_t)*text) & 255];
    return ~r;
}

static void place(struct table *t, struct slot incoming) {
    size_t at = incoming.hash & t->mask;
    for (incoming.distance = 0; t->slots[at].used; incoming.distance++) {
        if (t->slots[at].distance < incoming.distance) {
            struct slot evicted = t->slots[at];
            t->slots[at] = incoming;
            incoming = evicted;
        }
        at = (at + 1) & t->mask;
    }
    t->slots[at] = incoming;
}

static void resize(struct table *t, size_t capacity) {
    struct slot *old = t->slots;
    size_t old_capacity = old ? t->mask + 1 : 0;
    t->slots = calloc(capacity, sizeof *t->slots);
    if (!t->slots)
        exit(2);
    t->mask = capacity - 1;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].used)
            place(t, old[i]);
    free(old);
}

static struct slot *find(struct table *t, const char *key, uint32_t hash) {
    for (int distance = 0;; distance++) {
        struct slot *s = &t->slots[(hash + (size_t)distance) & t->mask];
        t->probes++;
        if (!s->used || s->distance < distance)
            return NULL;
        if (s->hash == hash && strcmp(s->key, key) == 0)
            return s;
    }
}

static unsigned count_word(struct table *t, const char *key) {
    uint32_t hash = crc32(key);
    struct slot *s = find(t, key, hash);
    if (s)
        return ++s->count;
    if (__builtin_expect(t->size * 8 > t->mask * 7, 0))
        resize(t, 2 * (t->mask + 1));
    struct slot fresh = {.hash = hash, .count = 1, .used = 1};
    strcpy(fresh.key, key);
    place(t, fresh);
    t->size++;
    return 1;
}

static bool forget_word(struct table *t, const char *key) {
    struct slot *s = find(t, key, crc32(key));
    if (!s)
        return false;
    size_t hole = (size_t)(s - t->slots);
    for (;;) {
        size_t next = (hole + 1) & t->mask;
        if (!t->slots[next].used || t->slots[next].distance == 0)
            break;
        t->slots[hole] = t->slots[next];
        t->slots[hole].distance--;
        hole = next;
    }
    memset(&t->slots[hole], 0, sizeof(struct slot));
    t->size--;
    return true;
}

static void spell(unsigned number, char *out) {
    do {
        *out++ = "bdklmnst"[number % 8];
        *out++ = "aeiou"[number / 8 % 5];
        number /= 40;
    } while (number);
    *out = '\0';
}

int main(void) {
    static unsigned expected[VOCABULARY];
    struct table t = {0};
    uint64_t seed = 7;
    int removed = 0;
    prepare_crc();
    if (crc32("123456789") != 0xcbf43926u)
        return 1;
    resize(&t, 16);
    for (int i = 0; i < OPERATIONS; i++) {
        char key[KEY_SIZE];
        seed = seed * 2862933555777941757u + 3037000493u;
        unsigned bound = 1 + (unsigned)(seed >> 48) % VOCABULARY;
        unsigned word = (unsigned)(seed >> 32 & 0xffff) % bound;
        spell(word, key);
        if (i % 6 == 5) {
            bool present = forget_word(&t, key);
            if (present != (expected[word] > 0))
                return 1;
            expected[word] = 0;
            removed += present;
        } else if (count_word(&t, key) != ++expected[word]) {
            return 1;
        }
    }
    const struct slot *top = t.slots;
    uint32_t layout = 0;
    for (size_t i = 0; i <= t.mask; i++) {
        layout = layout * 33 + t.slots[i].hash + t.slots[i].distance;
        if (t.slots[i].count > top->count)
            top = &t.slots[i];
    }
    printf("%zu words in %zu slots, %d removed\n", t.size, t.mask + 1, removed);
    printf("commonest \"%s\" (%d), %lu probes, layout %08x\n", top->key, top->count, t.probes,
           layout);
    free(t.slots);
    return 0;
}
