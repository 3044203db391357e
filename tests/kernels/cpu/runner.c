// Runs kernel calls from a file of 64-bit words: a count, then 24 for each call (kind, a mask and the struct).
// After them comes the memory that the calls point into, which is written back when they are done.
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

int main(int argc, char **argv) {
    FILE *file = fopen(argv[1], "r+b");
    int64_t *words = malloc(64 << 20);
    size_t size = fread(words, 1, 64 << 20, file);
    if (!IS_SUPPORTED) return 2;
    pool_set_threads(2);
    for (int64_t *call = words + 1; call < words + 1 + 24 * words[0]; call += 24) {
        for (int field = 0; field < 22; field++)  // the second word marks the fields that are offsets into the file
            if (call[1] >> field & 1) call[2 + field] += (int64_t)words;
        void *op = call + 2;
        if (call[0] == 3) KERNELS.filter(op);
        else if (call[0] == 0 ? KERNELS.linear(op) : call[0] == 1 ? KERNELS.store(op) : KERNELS.attend(op))
            return 1;
    }
    rewind(file);
    return fwrite(words, 1, size, file) != size || fclose(file);
}
