// Stands in for PyTorch's libc10_cuda.so, of which it has only the two counters that number the memory
// pools of CUDA graphs.
unsigned long _ZN3c104cuda7MemPool4uid_E = 1, _ZN3c104cuda7MemPool5uuid_E = NEXT_POOL;
