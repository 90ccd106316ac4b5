// Sums of products. One thread runs the whole plan of one element, so the order is the plan's.

// Strides are in elements. An operand that the product lacks has no values.
struct Matrix {
    const Real* values;
    Index batch_stride, row_stride, column_stride;

    FUNCTION Real at(Index batch, Index row, Index column) const {
        return values[batch * batch_stride + row * row_stride + column * column_stride];
    }
};

struct Product {
    Matrix a, b, c;
    Index count, rows, columns;
    // The sums that tensor cores or atomics make: [part][batch][padded row][padded column].
    Sum* sums;
    Index part_stride, padded_rows, padded_columns;
};

struct Element {
    const Product& product;
    Index batch, row, column;

    FUNCTION Element(const Product& product, Index index)
        : product(product), batch(index / product.columns / product.rows),
          row(index / product.columns % product.rows), column(index % product.columns) {}

    FUNCTION Real a(Index term) const { return prepare_a(product.a.at(batch, row, term), 0); }
    FUNCTION Real b(Index term) const {
        return HAS_B ? prepare_b(product.b.at(batch, term, column), 0) : 1;
    }
    FUNCTION Real c() const { return product.c.values ? product.c.at(batch, row, column) : 0; }
    FUNCTION Real addend() const { return product.c.values ? start(c(), 0) : 0; }
    FUNCTION Sum* sum(Index part) const {
        Index at = (batch * product.padded_rows + row) * product.padded_columns + column;
        return product.sums + part * product.part_stride + at;
    }
};

FUNCTION Real take(Real sum, Real a, Real b) {
    return FMA ? fuse(a, b, sum) : add(sum, multiply(a, b));
}

// Kahan's step: adds to `sum`, and gives the new compensation.
FUNCTION Real compensate(Real& sum, Real corrected) {
    Real old = sum;
    sum = add(old, corrected);
    return subtract(subtract(sum, old), corrected);
}

// A step is its code, its number of terms, and the size of their groups.
KERNEL evaluate(const Product* given, Real* out, const unsigned* steps, Index step_count,
                const unsigned* permutation, const unsigned char* regions, Index region) {
    const Product product = *given;
    Index index = thread_index();
    if (index >= product.count) return;
    if (regions && regions[index % (product.rows * product.columns)] != region) return;
    Element element(product, index);
    Real top = 0, below[DEPTH];
    int height = 0;
    Index taken = 0;
    auto next = [&] { Index at = taken++; return permutation ? permutation[at] : at; };
    for (const unsigned* step = steps; step < steps + 3 * step_count; step += 3) {
        const Index count = step[1];
        switch (step[0]) {
        case Zero: below[height++] = top; top = 0; break;
        case Addend: below[height++] = top; top = element.addend(); break;
        case Add: top = add(below[--height], top); break;
        case Combine: top = combine(below[--height], top); break;
        case Store: top = store(top, 0); break;
        case Drop: top = below[--height]; break;
        case Summed: top = sum_value(*element.sum(taken++)); break;
        case KahanAdd:
            top = subtract(top, below[--height]);
            top = compensate(below[height - 1], top);
            break;
        case Plain:
            for (Index done = 0; done < count; done++) {
                Index term = next();
                top = take(top, element.a(term), element.b(term));
            }
            break;
        case Unfused:
            for (Index done = 0; done < count; done++) {
                Index term = next();
                Real a = element.a(term), b = element.b(term);
                top = HAS_B ? add(top, multiply(a, b)) : fuse(a, b, top);
            }
            break;
        case Kahan:
            for (Index done = 0; done < count; done++) {
                Index term = next();
                Real a = element.a(term), b = element.b(term);
                Real corrected = FMA ? fuse(a, b, -top) : subtract(multiply(a, b), top);
                top = compensate(below[height - 1], corrected);
            }
            break;
#if WIDENS
        case Fused:
        case Wide:
            for (Index done = 0; done < count;) {
                double wide = top;
                for (unsigned member = 0; member < step[2] && done < count; member++, done++) {
                    Index term = next();
                    Real a = element.a(term), b = element.b(term);
                    bool is_unrounded = step[0] == Fused || !HAS_B;
                    wide = is_unrounded ? fuse_widely(a, b, wide)
                                        : add_widely(multiply(a, b), wide);
                }
                top = round_wide(wide);
            }
            break;
#endif
        }
    }
    out[index] = finish(top, element.c());
}

// Starts the first part's sum from the addend.
KERNEL begin(const Product* product) {
    if (thread_index() >= product->count) return;
    Element element(*product, thread_index());
    *element.sum(0) = sum_bits(element.addend());
}

#if ATOMICS
// One thread for each part of each element. Without `starts`, every term is a part.
KERNEL add_atomically(const Product* given, const unsigned* starts, Index parts) {
    const Product product = *given;
    Index part = thread_index() / product.count;
    if (part >= parts) return;
    Element element(product, thread_index() % product.count);
    Index first = starts ? starts[part] : part, end = starts ? starts[part + 1] : part + 1;
    Real sum = 0;
    for (Index term = first; term < end; term++) sum = take(sum, element.a(term), element.b(term));
    add_to_memory(element.sum(0), sum_bits(sum));
}
#endif
