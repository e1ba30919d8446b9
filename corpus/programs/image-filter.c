/* Runs a generated colour picture through grey conversion, a median filter, a Gaussian blur,
 * histogram equalisation, edge detection and error-diffusion dithering. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WIDTH 416
#define HEIGHT 320

typedef struct {
    uint16_t red : 5, green : 6, blue : 5;
} pixel;

typedef struct {
    uint8_t at[HEIGHT][WIDTH];
} plane;

static int clamp(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

static void paint(pixel picture[HEIGHT][WIDTH]) {
    uint32_t seed = 1839;
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            int dx = x - WIDTH / 3, dy = y - HEIGHT / 2;
            pixel p = {x * 31 / WIDTH, y * 63 / HEIGHT, (x / 16 + y / 16) % 2 * 24};
            if ((dx * dx + dy * dy) / 400 % 4 == 1)
                p.green = 63 - p.green / 4;
            seed = seed * 214013u + 2531011u;
            if (seed >> 27 == 0)
                p = seed >> 26 ? (pixel){31, 63, 31} : (pixel){0, 0, 0};
            picture[y][x] = p;
        }
    }
}

static void to_grey(pixel picture[HEIGHT][WIDTH], plane *out) {
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            pixel p = picture[y][x];
            out->at[y][x] = (uint8_t)((p.red * 630 + p.green * 608 + p.blue * 240) >> 8);
        }
    }
}

static uint8_t lower(uint8_t a, uint8_t b) {
    return a < b ? a : b;
}

static uint8_t higher(uint8_t a, uint8_t b) {
    return a > b ? a : b;
}

static uint8_t middle(uint8_t a, uint8_t b, uint8_t c) {
    return higher(lower(a, b), lower(higher(a, b), c));
}

/* Sorts each column of three once; the median of nine follows from three sorted columns. */
static void median(const plane *in, plane *out) {
    *out = *in;
    for (int y = 1; y < HEIGHT - 1; y++) {
        uint8_t low[WIDTH], mid[WIDTH], high[WIDTH];
        for (int x = 0; x < WIDTH; x++) {
            uint8_t a = in->at[y - 1][x], b = in->at[y][x], c = in->at[y + 1][x];
            low[x] = lower(a, lower(b, c));
            mid[x] = middle(a, b, c);
            high[x] = higher(a, higher(b, c));
        }
        for (int x = 1; x < WIDTH - 1; x++)
            out->at[y][x] = middle(higher(low[x - 1], higher(low[x], low[x + 1])),
                                   middle(mid[x - 1], mid[x], mid[x + 1]),
                                   lower(high[x - 1], lower(high[x], high[x + 1])));
    }
}

static void blur(const plane *in, plane *out) {
    static const int weights[5] = {1, 4, 6, 4, 1};
    for (int y = 0; y < HEIGHT; y++) {
        uint16_t sums[WIDTH] = {0};
        for (int k = 0; k < 5; k++) {
            const uint8_t *source = in->at[clamp(y + k - 2, 0, HEIGHT - 1)];
            for (int x = 0; x < WIDTH; x++)
                sums[x] += (uint16_t)(weights[k] * source[x]);
        }
        for (int x = 0; x < WIDTH; x++) {
            int total = 128;
            for (int k = 0; k < 5; k++)
                total += weights[k] * sums[clamp(x + k - 2, 0, WIDTH - 1)];
            out->at[y][x] = (uint8_t)(total >> 8);
        }
    }
}

static void equalise(const plane *in, plane *out) {
    int histogram[256] = {0}, seen = 0;
    uint8_t mapped[256];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            histogram[in->at[y][x]]++;
    for (int level = 0; level < 256; level++) {
        seen += histogram[level];
        mapped[level] = (uint8_t)(seen * 255 / (WIDTH * HEIGHT));
    }
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            out->at[y][x] = mapped[in->at[y][x]];
}

static void edges(const plane *in, plane *out) {
    memset(out, 0, sizeof *out);
    for (int y = 1; y < HEIGHT - 1; y++) {
        const uint8_t *up = in->at[y - 1], *here = in->at[y], *down = in->at[y + 1];
        for (int x = 1; x < WIDTH - 1; x++) {
            int falling = down[x + 1] - up[x - 1], rising = up[x + 1] - down[x - 1];
            int across = falling + rising + 2 * (here[x + 1] - here[x - 1]);
            int along = falling - rising + 2 * (down[x] - up[x]);
            out->at[y][x] = (uint8_t)clamp(abs(across) + abs(along), 0, 255);
        }
    }
}

static void dither(const plane *in, plane *out) {
    int errors[2][WIDTH + 2] = {{0}};
    for (int y = 0; y < HEIGHT; y++) {
        int *now = errors[y % 2] + 1, *next = errors[(y + 1) % 2] + 1;
        memset(next - 1, 0, sizeof errors[0]);
        for (int x = 0; x < WIDTH; x++) {
            int wanted = in->at[y][x] + now[x] / 16;
            out->at[y][x] = wanted > 127 ? 255 : 0;
            int error = wanted - out->at[y][x];
            now[x + 1] += 7 * error;
            next[x - 1] += 3 * error;
            next[x] += 5 * error;
            next[x + 1] += error;
        }
    }
}

static int summarise(const char *stage, const plane *p) {
    uint32_t sum = 0, weighted = 0;
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            sum += p->at[y][x];
            weighted += sum;
        }
    }
    int mean = (int)(sum / (WIDTH * HEIGHT));
    printf("%-8s mean %3d, checksum %08x\n", stage, mean, weighted);
    return mean;
}

int main(void) {
    static pixel picture[HEIGHT][WIDTH];
    static plane a, b;
    paint(picture);
    to_grey(picture, &a);
    median(&a, &b);
    int sharp = summarise("median", &b);
    blur(&b, &a);
    int soft = summarise("blur", &a);
    equalise(&a, &b);
    edges(&b, &a);
    int grey = summarise("edges", &a);
    dither(&a, &b);
    int dotted = summarise("dither", &b);
    /* Neither blurring nor dithering should change the brightness. */
    return abs(sharp - soft) > 1 || abs(grey - dotted) > 2;
}
