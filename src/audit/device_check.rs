//! The test of the GPU backends on real hardware.
