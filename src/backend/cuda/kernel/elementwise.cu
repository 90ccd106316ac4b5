// One thread for each element. An operand that the operation lacks repeats the first.
KERNEL elementwise(const Real* a, const Real* b, const Real* c, Real* out, Index count) {
    Index at = thread_index();
    if (at < count) out[at] = evaluate(a[at], b[at], c[at]);
}
