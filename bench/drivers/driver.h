/* Shared by the small programs that put real libraries to work, for judging the cost model. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned random_state = 1;

static unsigned next_random(void) {
    random_state = random_state * 1664525u + 1013904223u;
    return random_state >> 8;
}

/* Smooth colours with some noise, as in a photograph. */
static unsigned char *make_picture(int side, int channels) {
    unsigned char *pixels = malloc((size_t)side * side * channels);
    for (int at = 0; at < side * side * channels; at++) {
        int x = at / channels % side, y = at / channels / side;
        pixels[at] = (unsigned char)(x * (at % channels + 1) + y / 2 + next_random() % 8);
    }
    return pixels;
}

static unsigned checksum(unsigned sum, const void *bytes, size_t length) {
    for (size_t at = 0; at < length; at += 7)
        sum = sum * 31 + ((const unsigned char *)bytes)[at];
    return sum;
}
