"""Operations on stored tensors, one kernel at a time, with absent elements taken as zero."""
