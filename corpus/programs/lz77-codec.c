/* Compresses generated text with LZ77 (hash chains, lazy matching) and expands it again. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define INPUT_SIZE 48000
#define WINDOW 4096
#define HASH_BITS 12
#define MIN_MATCH 3
#define MAX_MATCH 18

struct match {
    int length;
    int distance;
};

/* Tokens come in groups of eight, each group led by a byte whose set bits mark the matches. */
struct writer {
    uint8_t *data;
    int size;
    int flags_at;
    int in_group;
};

static uint8_t input[INPUT_SIZE];
static uint8_t packed[INPUT_SIZE + INPUT_SIZE / 8 + 2];
static uint8_t restored[INPUT_SIZE];
static int chain_head[1 << HASH_BITS];
static int chain_next[WINDOW];
static uint32_t seed = 2463534242u;

static uint32_t next_random(void) {
    seed ^= seed << 13;
    seed ^= seed >> 17;
    seed ^= seed << 5;
    return seed;
}

static void generate_text(void) {
    static const char *const words[] = {
        "river", "stone", "the",    "of",    "harbour", "lantern", "and",     "winter",
        "grain", "wheel", "turned", "under", "a",       "bridge",  "morning", "carried",
    };
    int at = 0;
    while (at < INPUT_SIZE - 16) {
        uint32_t r = next_random();
        size_t length = strlen(words[r & 15]);
        memcpy(input + at, words[r & 15], length);
        at += (int)length;
        if ((r >> 4) % 5 == 0)
            input[at++] = (uint8_t)('0' + (r >> 12) % 10);
        input[at++] = (r >> 20) % 11 ? ' ' : '\n';
    }
    memset(input + at, '.', (size_t)(INPUT_SIZE - at));
}

static unsigned hash_at(int at) {
    uint32_t key = input[at] | input[at + 1] << 8 | input[at + 2] << 16;
    return key * 2654435761u >> (32 - HASH_BITS);
}

static void remember(int at) {
    if (at + MIN_MATCH > INPUT_SIZE)
        return;
    unsigned bucket = hash_at(at);
    chain_next[at % WINDOW] = chain_head[bucket];
    chain_head[bucket] = at;
}

static struct match longest_match(int at, int tries) {
    struct match best = {0, 0};
    int limit = INPUT_SIZE - at < MAX_MATCH ? INPUT_SIZE - at : MAX_MATCH;
    if (limit < MIN_MATCH)
        return best;
    int from = chain_head[hash_at(at)];
    while (from >= 0 && at - from < WINDOW && tries-- > 0) {
        int length = 0;
        while (length < limit && input[from + length] == input[at + length])
            length++;
        if (length > best.length) {
            best = (struct match){length, at - from};
            if (length == limit)
                break;
        }
        from = chain_next[from % WINDOW];
    }
    return best;
}

static void start_token(struct writer *w, int is_match) {
    if (w->in_group == 0) {
        w->flags_at = w->size++;
        w->data[w->flags_at] = 0;
    }
    w->data[w->flags_at] |= (uint8_t)(is_match << w->in_group);
    w->in_group = (w->in_group + 1) & 7;
}

static int compress(int tries) {
    struct writer w = {packed, 0, 0, 0};
    memset(chain_head, 0xff, sizeof chain_head);
    for (int at = 0; at < INPUT_SIZE;) {
        struct match m = longest_match(at, tries);
        remember(at);
        if (m.length < MIN_MATCH || longest_match(at + 1, tries).length > m.length) {
            start_token(&w, 0);
            w.data[w.size++] = input[at++];
            continue;
        }
        start_token(&w, 1);
        w.data[w.size++] = (uint8_t)(m.distance >> 4);
        w.data[w.size++] = (uint8_t)(m.distance << 4 | (m.length - MIN_MATCH));
        for (int i = 1; i < m.length; i++)
            remember(at + i);
        at += m.length;
    }
    return w.size;
}

static int expand(const uint8_t *in, int size, uint8_t *out, int capacity) {
    const uint8_t *end = in + size;
    unsigned flags = 1;
    int at = 0;
    for (; in < end; flags >>= 1) {
        if (flags == 1)
            flags = 0x100u | *in++;
        if (!(flags & 1)) {
            if (__builtin_expect(at == capacity, 0))
                return -1;
            out[at++] = *in++;
            continue;
        }
        int distance = in[0] << 4 | in[1] >> 4;
        int length = (in[1] & 15) + MIN_MATCH;
        in += 2;
        if (__builtin_expect(distance > at || length > capacity - at, 0))
            return -1;
        for (; length > 0; length--, at++)
            out[at] = out[at - distance];
    }
    return at;
}

static uint32_t adler32(const uint8_t *data, int size) {
    uint32_t low = 1, high = 0;
    for (int i = 0; i < size; i++) {
        low = (low + data[i]) % 65521;
        high = (high + low) % 65521;
    }
    return high << 16 | low;
}

int main(void) {
    generate_text();
    for (int tries = 2; tries <= 16; tries *= 8) {
        int size = compress(tries);
        memset(restored, 0, sizeof restored);
        if (expand(packed, size, restored, INPUT_SIZE) != INPUT_SIZE ||
            memcmp(input, restored, INPUT_SIZE) != 0) {
            puts("round trip failed");
            return 1;
        }
        printf("chain %d: %d -> %d bytes, adler %08x\n", tries, INPUT_SIZE, size,
               adler32(packed, size));
    }
    return 0;
}
