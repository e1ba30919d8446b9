/* Builds a Merkle tree with SHA-256 and checks inclusion proofs. The hash's constants are
 * derived from their definition, as roots of the first primes. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define LEAVES 1024
#define PROOFS 84

typedef struct {
    uint8_t bytes[32];
} digest;

typedef struct {
    uint32_t state[8];
    uint8_t block[64];
    uint64_t length;
} hasher;

static uint32_t initial_state[8], round_constant[64];
static digest tree[2 * LEAVES];

/* The first 32 bits of the fractional part of a square or cube root. */
static uint32_t root_fraction(unsigned value, int degree) {
    unsigned __int128 target = (unsigned __int128)value << (32 * degree);
    uint64_t root = 0;
    for (int bit = 35; bit >= 0; bit--) {
        uint64_t trial = root | (uint64_t)1 << bit;
        unsigned __int128 power = 1;
        for (int i = 0; i < degree; i++)
            power *= trial;
        if (power <= target)
            root = trial;
    }
    return (uint32_t)root;
}

static void derive_constants(void) {
    int found = 0;
    for (unsigned n = 2; found < 64; n++) {
        unsigned divisor = 2;
        while (n % divisor)
            divisor++;
        if (divisor < n)
            continue;
        if (found < 8)
            initial_state[found] = root_fraction(n, 2);
        round_constant[found++] = root_fraction(n, 3);
    }
}

static uint32_t rotate(uint32_t x, int by) {
    return x >> by | x << (32 - by);
}

static void mix_block(uint32_t state[8], const uint8_t *p) {
    uint32_t w[64];
    for (int i = 0; i < 16; i++, p += 4)
        w[i] = (uint32_t)p[0] << 24 | p[1] << 16 | p[2] << 8 | p[3];
    for (int i = 16; i < 64; i++) {
        uint32_t far = w[i - 15], near = w[i - 2];
        w[i] = w[i - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + w[i - 7] +
               (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    for (int i = 0; i < 64; i++) {
        uint32_t choice = g ^ (e & (f ^ g));
        uint32_t majority = (a & b) | (c & (a | b));
        uint32_t carry = h + choice + round_constant[i] + w[i];
        carry += rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25);
        h = g;
        g = f;
        f = e;
        e = d + carry;
        d = c;
        c = b;
        b = a;
        a = carry + majority + (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22));
    }
    const uint32_t mixed[8] = {a, b, c, d, e, f, g, h};
    for (int i = 0; i < 8; i++)
        state[i] += mixed[i];
}

static void hash_start(hasher *h) {
    memcpy(h->state, initial_state, sizeof h->state);
    h->length = 0;
}

static void hash_add(hasher *h, const void *data, size_t size) {
    const uint8_t *p = data;
    while (size > 0) {
        size_t used = h->length % 64;
        size_t take = size < 64 - used ? size : 64 - used;
        memcpy(h->block + used, p, take);
        h->length += take;
        p += take;
        size -= take;
        if (used + take == 64)
            mix_block(h->state, h->block);
    }
}

static digest hash_finish(hasher *h) {
    uint8_t tail[72] = {0x80};
    size_t padding = 64 - (h->length + 8) % 64;
    for (int i = 0; i < 8; i++)
        tail[padding + i] = (uint8_t)(h->length * 8 >> (56 - 8 * i));
    hash_add(h, tail, padding + 8);
    digest out;
    for (int i = 0; i < 32; i++)
        out.bytes[i] = (uint8_t)(h->state[i / 4] >> (24 - i % 4 * 8));
    return out;
}

static digest hash_pair(digest left, digest right) {
    hasher h;
    hash_start(&h);
    hash_add(&h, "\1", 1);
    hash_add(&h, &left, sizeof left);
    hash_add(&h, &right, sizeof right);
    return hash_finish(&h);
}

static digest hash_leaf(uint32_t number) {
    uint8_t record[400] = {0};
    size_t size = 20 + number * 97 % 380;
    for (size_t i = 1; i < size; i++) {
        number = number * 1664525u + 1013904223u;
        record[i] = (uint8_t)(number >> 24);
    }
    hasher h;
    hash_start(&h);
    hash_add(&h, record, size);
    return hash_finish(&h);
}

static int proves(digest claim, unsigned node) {
    if (node == 1)
        return memcmp(&claim, &tree[1], sizeof claim) == 0;
    digest sibling = tree[node ^ 1];
    return proves(node & 1 ? hash_pair(sibling, claim) : hash_pair(claim, sibling), node / 2);
}

static void print_digest(const char *label, digest d) {
    printf("%s ", label);
    for (int i = 0; i < 32; i++)
        printf("%02x", d.bytes[i]);
    putchar('\n');
}

int main(void) {
    derive_constants();
    hasher h;
    hash_start(&h);
    hash_add(&h, "abc", 3);
    digest known = hash_finish(&h);
    print_digest("abc", known);
    if (memcmp(known.bytes, "\xba\x78\x16\xbf", 4) != 0)
        return 1;

    for (unsigned i = 0; i < LEAVES; i++)
        tree[LEAVES + i] = hash_leaf(i);
    for (unsigned i = LEAVES - 1; i >= 1; i--)
        tree[i] = hash_pair(tree[2 * i], tree[2 * i + 1]);
    print_digest("root", tree[1]);

    int accepted = 0;
    for (unsigned i = 0; i < PROOFS; i++) {
        unsigned leaf = i * 101 % LEAVES;
        int forged = i % 3 == 0;
        digest claim = hash_leaf(leaf);
        claim.bytes[i % 32] ^= (uint8_t)forged;
        int verdict = proves(claim, LEAVES + leaf);
        if (verdict == forged)
            return 1;
        accepted += verdict;
    }
    printf("%d of %d proofs accepted\n", accepted, PROOFS);
    return 0;
}
