// One chain of tensor-core instructions for each tile. Each of a block's four warps has 16 rows.
//
// Both factors lie with k running along their lines, and an instruction takes eight 32-bit words
// of each line whatever the format, so the fragments are the same for all formats.
KERNEL tensor_core(const unsigned* a, const unsigned* b, Sum* sums, Index rows, Index columns,
                   Index words, Index first_word, Index end_word, Index a_stride, Index b_stride) {
    Index across = columns / TILE_COLUMNS, down = rows / 64;
    Index batch = blockIdx.x / across / down;
    Index row = blockIdx.x / across % down * 64 + threadIdx.x / 32 * 16;
    Index column = blockIdx.x % across * TILE_COLUMNS;
    a += batch * a_stride + row * words;
    b += batch * b_stride + column * words;
    sums += (batch * rows + row) * columns + column;
    unsigned d[8], x[8], y[8];
#if WMMA
    load_c(d, sums, columns);
    for (Index word = first_word; word < end_word; word += 8) {
        load_a(x, a + word, words * FACTORS_IN_WORD);
        load_b(y, b + word, words * FACTORS_IN_WORD);
        multiply_add(d, x, y);
    }
    store_d(d, sums, columns);
#else
    // A lane holds columns 2t and 2t + 1 of rows g and g + 8: in four registers, or two for f16.
    Index g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int pair = sizeof(Sum) / 2;
    unsigned* upper = (unsigned*)(sums + g * columns + 2 * t);
    unsigned* lower = (unsigned*)(sums + (g + 8) * columns + 2 * t);
    for (int at = 0; at < pair; at++) d[at] = upper[at], d[pair + at] = lower[at];
    for (Index word = first_word; word < end_word; word += 8) {
        x[0] = a[g * words + word + t];
        x[1] = a[(g + 8) * words + word + t];
        x[2] = a[g * words + word + t + 4];
        x[3] = a[(g + 8) * words + word + t + 4];
#if WGMMA
        // b comes from shared memory, as two unswizzled core matrices of 8 lines by 16 bytes.
        __shared__ __align__(128) unsigned tile[64];
        unsigned at = threadIdx.x;
        __syncthreads();
        if (at < 64) tile[at] = b[at % 32 / 4 * words + word + at / 32 * 4 + at % 4];
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        // In units of 16 bytes: the address, and twice the distance between core matrices.
        Index descriptor =
            (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | 8ull << 16 | 8ull << 32;
        multiply_add(d, x, descriptor);
#else
        y[0] = b[g * words + word + t];
        y[1] = b[g * words + word + t + 4];
        multiply_add(d, x, y);
#endif
    }
    for (int at = 0; at < pair; at++) upper[at] = d[at], lower[at] = d[pair + at];
#endif
}
