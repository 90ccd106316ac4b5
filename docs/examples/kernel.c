/* A matrix product in f64 for fpaudit's `command` backend, with `raw = true`. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static double *load(const char *data, const char *shape, size_t *rows, size_t *columns) {
    FILE *lengths = fopen(shape, "r"), *elements = fopen(data, "rb");
    if (!lengths || !elements || fscanf(lengths, "%zu %zu", rows, columns) != 2) exit(1);
    double *x = malloc(*rows * *columns * sizeof *x);
    if (!x || fread(x, sizeof *x, *rows * *columns, elements) != *rows * *columns) exit(1);
    return x;
}

int main(int argc, char **argv) {
    size_t m, k, n;
    if (chdir(argv[argc - 1])) return 1;
    double *a = load("a.bin", "a.shape", &m, &k), *b = load("b.bin", "b.shape", &k, &n);
    double *c = calloc(m * n, sizeof *c);
    for (size_t i = 0; i < m; i++) /* Put your own kernel here. */
        for (size_t p = 0; p < k; p++)
            for (size_t j = 0; j < n; j++) c[i * n + j] += a[i * k + p] * b[p * n + j];
    FILE *result = fopen("result.bin", "wb");
    return !result || fwrite(c, sizeof *c, m * n, result) != m * n || fclose(result);
}
