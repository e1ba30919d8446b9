/* Factors dense matrices by LU decomposition with partial pivoting, inverts them, and multiplies
 * back to check the result. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST 110
#define TILE 16

typedef struct {
    int n;
    double *cells;
} matrix;

static unsigned long long seed = 271828;

static double noise(void) {
    seed = seed * 3935559000370003845u + 2691343689449507681u;
    return (double)(seed >> 40) / (1 << 23) - 1;
}

static matrix zeros(int n) {
    matrix m = {n, calloc((size_t)n * (size_t)n, sizeof(double))};
    if (!m.cells)
        exit(2);
    return m;
}

static double *row(matrix m, int i) {
    return m.cells + i * m.n;
}

static void swap_rows(matrix m, int a, int b) {
    double *x = row(m, a), *y = row(m, b);
    for (int j = 0; j < m.n; j++) {
        double held = x[j];
        x[j] = y[j];
        y[j] = held;
    }
}

static void add_scaled(double *restrict to, const double *restrict from, double by, int count) {
    for (int i = 0; i < count; i++)
        to[i] += by * from[i];
}

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Factors in place. Returns the number of row exchanges, or -1 for a singular matrix. */
static int factor(matrix m, int *origin) {
    int exchanges = 0;
    for (int i = 0; i < m.n; i++)
        origin[i] = i;
    for (int k = 0; k < m.n; k++) {
        int pivot = k;
        for (int i = k + 1; i < m.n; i++)
            if (fabs(row(m, i)[k]) > fabs(row(m, pivot)[k]))
                pivot = i;
        if (fabs(row(m, pivot)[k]) < 1e-12)
            return -1;
        if (pivot != k) {
            int held = origin[k];
            origin[k] = origin[pivot];
            origin[pivot] = held;
            swap_rows(m, k, pivot);
            exchanges++;
        }
        for (int i = k + 1; i < m.n; i++) {
            double ratio = row(m, i)[k] /= row(m, k)[k];
            add_scaled(row(m, i) + k + 1, row(m, k) + k + 1, -ratio, m.n - k - 1);
        }
    }
    return exchanges;
}

static void solve(matrix lu, const int *origin, const double *b, double *x) {
    for (int i = 0; i < lu.n; i++)
        x[i] = b[origin[i]] - dot(row(lu, i), x, i);
    for (int i = lu.n - 1; i >= 0; i--)
        x[i] = (x[i] - dot(row(lu, i) + i + 1, x + i + 1, lu.n - i - 1)) / row(lu, i)[i];
}

static matrix invert(matrix lu, const int *origin) {
    matrix inverse = zeros(lu.n);
    double unit[lu.n], column[lu.n];
    for (int j = 0; j < lu.n; j++) {
        memset(unit, 0, sizeof unit);
        unit[j] = 1;
        solve(lu, origin, unit, column);
        for (int i = 0; i < lu.n; i++)
            row(inverse, i)[j] = column[i];
    }
    return inverse;
}

static matrix product(matrix a, matrix b) {
    matrix c = zeros(a.n);
    for (int base = 0; base < a.n; base += TILE)
        for (int i = 0; i < a.n; i++)
            for (int k = base; k < base + TILE && k < a.n; k++)
                add_scaled(row(c, i), row(b, k), row(a, i)[k], a.n);
    return c;
}

static double distance_from_identity(matrix m) {
    double sum = 0;
    for (int i = 0; i < m.n; i++)
        for (int j = 0; j < m.n; j++)
            sum += fabs(row(m, i)[j] - (i == j));
    return sum;
}

static int trial(int n) {
    matrix a = zeros(n), lu = zeros(n);
    int origin[LARGEST];
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++)
            row(a, i)[j] = noise();
        row(a, i)[(i + 5) % n] += 12;
    }
    memcpy(lu.cells, a.cells, sizeof(double) * (size_t)(n * n));
    int exchanges = factor(lu, origin);
    if (exchanges < 0)
        exit(1);
    double log_determinant = 0;
    for (int i = 0; i < n; i++)
        log_determinant += log(fabs(row(lu, i)[i]));
    matrix inverse = invert(lu, origin);
    matrix identity = product(a, inverse);
    int good = distance_from_identity(identity) < 1e-8;
    printf("order %d: %d exchanges, log |det| %.4f, norm of inverse %.5f\n", n, exchanges,
           log_determinant, sqrt(dot(inverse.cells, inverse.cells, n * n)));
    free(a.cells);
    free(lu.cells);
    free(inverse.cells);
    free(identity.cells);
    return good;
}

int main(void) {
    for (int n = LARGEST; n >= 10; n = n * 2 / 3)
        if (!trial(n))
            return 1;
    return 0;
}
