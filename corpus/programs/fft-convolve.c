/* Uses a radix-2 FFT to convolve integer sequences exactly and to find tones in a noisy signal. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#define LOG_SIZE 11
#define SIZE (1 << LOG_SIZE)
#define ROUNDS 29
#define TAU 6.283185307179586

typedef struct {
    double re, im;
} number;

static number twiddle[SIZE / 2], left[SIZE], right[SIZE];
static uint16_t reversed[SIZE];
static uint32_t seed = 31337;

static int random_byte(void) {
    seed = seed * 134775813u + 1;
    return (int)(seed >> 24);
}

static number add(number a, number b) {
    return (number){a.re + b.re, a.im + b.im};
}

static number subtract(number a, number b) {
    return (number){a.re - b.re, a.im - b.im};
}

static number multiply(number a, number b) {
    return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

static double magnitude(number a) {
    return sqrt(a.re * a.re + a.im * a.im);
}

static void prepare(void) {
    for (int i = 0; i < SIZE / 2; i++)
        twiddle[i] = (number){cos(TAU * i / SIZE), -sin(TAU * i / SIZE)};
    for (int i = 1; i < SIZE; i++)
        reversed[i] = (uint16_t)(reversed[i / 2] / 2 | (i & 1) << (LOG_SIZE - 1));
}

static void transform(number *data, int inverse) {
    for (int i = 0; i < SIZE; i++) {
        if (i < reversed[i]) {
            number held = data[i];
            data[i] = data[reversed[i]];
            data[reversed[i]] = held;
        }
    }
    for (int half = 1, stride = SIZE / 2; half < SIZE; half *= 2, stride /= 2) {
        for (int base = 0; base < SIZE; base += 2 * half) {
            for (int k = 0; k < half; k++) {
                number w = twiddle[k * stride];
                if (inverse)
                    w.im = -w.im;
                number even = data[base + k];
                number odd = multiply(data[base + half + k], w);
                data[base + k] = add(even, odd);
                data[base + half + k] = subtract(even, odd);
            }
        }
    }
    for (int i = 0; inverse && i < SIZE; i++) {
        data[i].re /= SIZE;
        data[i].im /= SIZE;
    }
}

static long direct_term(const int *a, const int *b, int index) {
    long sum = 0;
    for (int i = 0; i <= index; i++)
        sum += (long)a[i] * b[index - i];
    return sum;
}

static int convolve_random(uint32_t *digest) {
    static int a[SIZE], b[SIZE];
    for (int i = 0; i < SIZE / 2; i++) {
        a[i] = random_byte() - 128;
        b[i] = random_byte();
    }
    for (int i = 0; i < SIZE; i++) {
        left[i] = (number){a[i], 0};
        right[i] = (number){b[i], 0};
    }
    transform(left, 0);
    transform(right, 0);
    for (int i = 0; i < SIZE; i++)
        left[i] = multiply(left[i], right[i]);
    transform(left, 1);
    for (int i = 0; i < SIZE; i++) {
        long term = lround(left[i].re);
        if (fabs(left[i].im) > 1e-4 || (i % 293 == 0 && term != direct_term(a, b, i)))
            return 0;
        *digest = *digest * 16777619u + (uint32_t)term;
    }
    return 1;
}

static int find_tones(void) {
    static const struct {
        int bin;
        double level;
    } tones[] = {{37, 1.0}, {211, 0.6}, {640, 0.35}};
    int found = 0;
    for (int i = 0; i < SIZE; i++) {
        double sample = (random_byte() - 127.5) / 256;
        for (int t = 0; t < 3; t++)
            sample += tones[t].level * sin(TAU * (tones[t].bin * i % SIZE) / SIZE);
        left[i] = (number){sample * (1 - cos(TAU * i / SIZE)), 0};
    }
    transform(left, 0);
    for (int i = 1; i < SIZE / 2; i++) {
        double here = magnitude(left[i]);
        if (here < SIZE / 16 || here < magnitude(left[i - 1]) || here < magnitude(left[i + 1]))
            continue;
        printf("tone in bin %d at level %.3f\n", i, 2 * here / SIZE);
        if (found == 3 || tones[found++].bin != i)
            return 0;
    }
    return found == 3;
}

int main(void) {
    uint32_t digest = 0;
    prepare();
    for (int round = 0; round < ROUNDS; round++) {
        if (!convolve_random(&digest)) {
            printf("convolution %d is wrong\n", round);
            return 1;
        }
    }
    printf("%d convolutions, digest %08x\n", ROUNDS, digest);
    return find_tones() ? 0 : 1;
}
