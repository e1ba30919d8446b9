/* Encodes skewed bytes block by block with canonical Huffman codes and decodes them again. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define BLOCKS 15
#define BLOCK_SIZE 6000
#define SYMBOLS 256
#define MAX_BITS 24

struct code {
    unsigned bits : 24;
    unsigned length : 8;
};

struct codebook {
    struct code codes[SYMBOLS];
    uint16_t per_length[MAX_BITS + 1];
    uint8_t ordered[SYMBOLS];
};

struct heap {
    int count;
    uint32_t keys[SYMBOLS]; /* weight in the high bits, node number in the low nine */
};

static uint64_t seed = 88172645463325252u;

static uint32_t next_random(void) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(seed >> 32);
}

static void heap_push(struct heap *h, uint32_t key) {
    int at = h->count++;
    for (; at > 0 && h->keys[(at - 1) / 2] > key; at = (at - 1) / 2)
        h->keys[at] = h->keys[(at - 1) / 2];
    h->keys[at] = key;
}

static uint32_t heap_pop(struct heap *h) {
    uint32_t top = h->keys[0];
    uint32_t last = h->keys[--h->count];
    int at = 0;
    for (int child = 1; child < h->count; child = 2 * at + 1) {
        if (child + 1 < h->count && h->keys[child + 1] < h->keys[child])
            child++;
        if (last <= h->keys[child])
            break;
        h->keys[at] = h->keys[child];
        at = child;
    }
    h->keys[at] = last;
    return top;
}

static unsigned depth_of(const int16_t *parent, int node, unsigned so_far) {
    if (parent[node] < 0)
        return so_far;
    return depth_of(parent, parent[node], so_far + 1);
}

static void choose_lengths(struct codebook *book, const uint8_t *data, int size) {
    uint32_t frequency[SYMBOLS] = {0};
    int16_t parent[2 * SYMBOLS];
    struct heap heap = {0};
    memset(parent, 0xff, sizeof parent);
    for (int i = 0; i < size; i++)
        frequency[data[i]]++;
    for (uint32_t s = 0; s < SYMBOLS; s++)
        if (frequency[s])
            heap_push(&heap, frequency[s] << 9 | s);
    for (uint32_t node = SYMBOLS; heap.count > 1; node++) {
        uint32_t a = heap_pop(&heap);
        uint32_t b = heap_pop(&heap);
        parent[a & 511] = parent[b & 511] = (int16_t)node;
        heap_push(&heap, ((a >> 9) + (b >> 9)) << 9 | node);
    }
    for (int s = 0; s < SYMBOLS; s++)
        book->codes[s].length = depth_of(parent, s, 0);
}

/* Numbers the codes in order of length, and returns the greatest length. */
static int assign_codes(struct codebook *book) {
    unsigned next = 0;
    int used = 0, longest = 0;
    for (int length = 1; length <= MAX_BITS; length++, next <<= 1) {
        for (int s = 0; s < SYMBOLS; s++) {
            if (book->codes[s].length != length)
                continue;
            book->codes[s].bits = next++;
            book->ordered[used++] = (uint8_t)s;
            book->per_length[length]++;
            longest = length;
        }
    }
    return longest;
}

static int encode(const struct codebook *book, const uint8_t *data, int size, uint8_t *out) {
    uint64_t pending = 0;
    int filled = 0, written = 0;
    for (int i = 0; i < size; i++) {
        struct code c = book->codes[data[i]];
        pending = pending << c.length | c.bits;
        for (filled += c.length; filled >= 8; filled -= 8)
            out[written++] = (uint8_t)(pending >> (filled - 8));
    }
    if (filled)
        out[written++] = (uint8_t)(pending << (8 - filled));
    return written;
}

static int decode_symbol(const struct codebook *book, const uint8_t *in, unsigned *bit) {
    int offset = 0, skipped = 0;
    for (int length = 1; length <= MAX_BITS; length++) {
        offset = offset * 2 + (in[*bit / 8] >> (7 - *bit % 8) & 1);
        ++*bit;
        if (offset < book->per_length[length])
            return book->ordered[skipped + offset];
        offset -= book->per_length[length];
        skipped += book->per_length[length];
    }
    return -1;
}

int main(void) {
    static uint8_t block[BLOCK_SIZE], packed[BLOCK_SIZE * MAX_BITS / 8];
    uint32_t digest = 0;
    int total = 0, longest = 0;
    for (int b = 0; b < BLOCKS; b++) {
        struct codebook book;
        memset(&book, 0, sizeof book);
        for (int i = 0; i < BLOCK_SIZE; i++) {
            uint32_t r = next_random();
            uint32_t skewed = (r & 255) * (r >> 8 & 255) * (r >> 16 & 255) >> (16 + b % 4);
            block[i] = (uint8_t)(skewed * 37 + b);
        }
        choose_lengths(&book, block, BLOCK_SIZE);
        int length = assign_codes(&book);
        int size = encode(&book, block, BLOCK_SIZE, packed);
        unsigned bit = 0;
        for (int i = 0; i < BLOCK_SIZE; i++) {
            if (decode_symbol(&book, packed, &bit) != block[i]) {
                printf("block %d differs at byte %d\n", b, i);
                return 1;
            }
        }
        for (int i = 0; i < size; i++)
            digest = digest * 31 + packed[i];
        total += size;
        longest = length > longest ? length : longest;
    }
    printf("%d -> %d bytes\n", BLOCKS * BLOCK_SIZE, total);
    printf("longest code %d bits, digest %08x\n", longest, digest);
    return 0;
}
