# The kernel tests compile with NVRTC, which needs no GPU. They use the oldest release that is
# supported, and the final run uses whichever PyTorch brought, or else this one again.
oldest_nvrtc="$FPAUDIT_CACHE/nvrtc-12.0"
if [ ! -d "$oldest_nvrtc/nvidia/cuda_nvrtc/lib" ]; then
    "$FPAUDIT_PYTHON" -m pip install --quiet --disable-pip-version-check --no-deps \
        --target "$oldest_nvrtc" nvidia-cuda-nvrtc-cu12==12.0.76
fi
FPAUDIT_CUDA_PATH="$oldest_nvrtc/nvidia/cuda_nvrtc/lib" \
    cargo test --locked --lib backend::cuda -- --ignored
if ! "$FPAUDIT_PYTHON" -m pip list --disable-pip-version-check | grep -i '^nvidia.cuda.nvrtc' >/dev/null; then
    export FPAUDIT_CUDA_PATH="$oldest_nvrtc/nvidia/cuda_nvrtc/lib"
fi

# The mock GPU runs kernels with the host's x86 instructions.
if ! command -v g++ >/dev/null || [ "$(uname -m)" != x86_64 ]; then
    echo "skipping the tests on a mock GPU: they need g++ on x86-64"
    skipped+=(on_a_mock_gpu)
fi
if [ ! -d "$FPAUDIT_SHARED/data/tensor-cores" ]; then
    echo "skipping the tensor-core measurements: $FPAUDIT_SHARED/data/tensor-cores is missing"
    skipped+=(every_published_measurement_is_reproduced)
fi
if ! nvidia-smi --list-gpus >/dev/null 2>&1; then
    echo "skipping the hardware check: there is no NVIDIA GPU"
    skipped+=(on_a_real_gpu)
fi
