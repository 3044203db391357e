// `_signs` of ../weights.py.
#include "kernels.h"

_Alignas(64) float mixing_signs[MIXED_INPUTS];

__attribute__((constructor)) static void fill(void) {
    for (int i = 0; i < MIXED_INPUTS; i++) mixing_signs[i] = i * i * i % 1019 % 2 ? -1 : 1;
}
