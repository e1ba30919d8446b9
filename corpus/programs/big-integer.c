/* Arbitrary-precision arithmetic in base 10^9: digits of pi by Machin's formula, a factorial by
 * binary splitting, and Fibonacci numbers checked with Cassini's identity. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PI_LIMBS 140
#define FACTORIAL 1300
#define FIBONACCI 13000 /* must be even */
#define BASE 1000000000u

typedef struct {
    int size;
    uint32_t *limb; /* least significant first */
} big;

static big allocate(int size) {
    big n = {size, calloc((size_t)size + 1, sizeof(uint32_t))};
    if (!n.limb)
        exit(2);
    return n;
}

static big trimmed(big n) {
    while (n.size > 0 && n.limb[n.size - 1] == 0)
        n.size--;
    return n;
}

static big from_small(uint32_t value) {
    big n = allocate(1);
    n.limb[0] = value;
    return trimmed(n);
}

static void replace(big *target, big value) {
    free(target->limb);
    *target = value;
}

static int equal(big a, big b) {
    return a.size == b.size && memcmp(a.limb, b.limb, (size_t)a.size * sizeof *a.limb) == 0;
}

static big add(big a, big b) {
    if (a.size < b.size)
        return add(b, a);
    big sum = allocate(a.size + 1);
    uint32_t carry = 0;
    for (int i = 0; i < a.size; i++) {
        uint32_t digit = a.limb[i] + (i < b.size ? b.limb[i] : 0) + carry;
        carry = digit >= BASE;
        sum.limb[i] = carry ? digit - BASE : digit;
    }
    sum.limb[a.size] = carry;
    return trimmed(sum);
}

/* The first operand must not be the smaller. */
static big subtract(big a, big b) {
    big rest = allocate(a.size);
    uint32_t borrow = 0;
    for (int i = 0; i < a.size; i++) {
        uint32_t taken = (i < b.size ? b.limb[i] : 0) + borrow;
        borrow = a.limb[i] < taken;
        rest.limb[i] = a.limb[i] + borrow * BASE - taken;
    }
    return trimmed(rest);
}

static big multiply(big a, big b) {
    big product = allocate(a.size + b.size);
    for (int i = 0; i < a.size; i++) {
        uint64_t carry = 0;
        for (int j = 0; j < b.size; j++) {
            carry += (uint64_t)a.limb[i] * b.limb[j] + product.limb[i + j];
            product.limb[i + j] = (uint32_t)(carry % BASE);
            carry /= BASE;
        }
        product.limb[i + b.size] = (uint32_t)carry;
    }
    return trimmed(product);
}

static big divide(big a, uint32_t divisor) {
    big quotient = allocate(a.size);
    uint64_t rest = 0;
    for (int i = a.size - 1; i >= 0; i--) {
        rest = rest * BASE + a.limb[i];
        quotient.limb[i] = (uint32_t)(rest / divisor);
        rest %= divisor;
    }
    return trimmed(quotient);
}

/* factor * arctan(1 / x), scaled by BASE to the power PI_LIMBS. */
static big arctangent(uint32_t factor, uint32_t x) {
    big power = allocate(PI_LIMBS + 1), sum = from_small(0);
    power.limb[PI_LIMBS] = factor * x;
    for (uint32_t k = 1; power.size > 0; k += 2) {
        replace(&power, divide(power, x * x));
        big term = divide(power, k);
        replace(&sum, k & 2 ? subtract(sum, term) : add(sum, term));
        free(term.limb);
    }
    free(power.limb);
    return sum;
}

static big range_product(uint32_t low, uint32_t high) {
    if (low == high)
        return from_small(low);
    big left = range_product(low, (low + high) / 2);
    big right = range_product((low + high) / 2 + 1, high);
    replace(&left, multiply(left, right));
    free(right.limb);
    return left;
}

/* Sets pair to F(n) and F(n + 1). */
static void fibonacci(unsigned n, big pair[2]) {
    if (n == 0) {
        pair[0] = from_small(0);
        pair[1] = from_small(1);
        return;
    }
    fibonacci(n / 2, pair);
    big even = add(pair[1], pair[1]);
    replace(&even, subtract(even, pair[0]));
    replace(&even, multiply(even, pair[0]));
    for (int i = 0; i < 2; i++)
        replace(&pair[i], multiply(pair[i], pair[i]));
    big odd = add(pair[0], pair[1]);
    replace(&pair[0], n % 2 ? odd : even);
    replace(&pair[1], n % 2 ? add(even, odd) : odd);
    if (n % 2)
        free(even.limb);
}

static unsigned describe(const char *label, big n) {
    unsigned digit_sum = 0;
    for (int i = 0; i < n.size; i++)
        for (uint32_t rest = n.limb[i]; rest; rest /= 10)
            digit_sum += rest % 10;
    printf("%s: %" PRIu32 "%09" PRIu32 "... in %d limbs, digit sum %u\n", label,
           n.limb[n.size - 1], n.limb[n.size - 2], n.size, digit_sum);
    return digit_sum;
}

static int cassini_holds(const big pair[2]) {
    big one = from_small(1), left = subtract(pair[1], pair[0]);
    big right = multiply(pair[0], pair[0]);
    replace(&left, multiply(left, pair[1]));
    replace(&right, add(right, one));
    int holds = equal(left, right);
    free(one.limb);
    free(left.limb);
    free(right.limb);
    return holds;
}

int main(void) {
    big n = arctangent(16, 5), correction = arctangent(4, 239), pair[2];
    replace(&n, subtract(n, correction));
    describe("pi", n);
    int good = n.limb[PI_LIMBS - 1] == 141592653 && n.limb[PI_LIMBS - 2] == 589793238;

    replace(&n, range_product(1, FACTORIAL));
    good &= describe("factorial", n) % 9 == 0;

    fibonacci(FIBONACCI, pair);
    describe("fibonacci", pair[0]);
    good &= cassini_holds(pair);

    free(n.limb);
    free(correction.limb);
    free(pair[0].limb);
    free(pair[1].limb);
    return !good;
}
