"""Our own client of CUPTI, which streams CUDA activity into the spool."""
