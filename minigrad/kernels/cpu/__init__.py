"""The fast kernels of the CPU. Each module that has a namesake in `cuda/` offers the same functions as that one."""
