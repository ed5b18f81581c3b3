/* What the C programs of arm.sh share: a check, repeatable noise and a digest of results. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(holds) \
    do if (!(holds)) { \
        fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #holds); \
        exit(1); \
    } while (0)

static uint64_t digest;

static uint64_t noise(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 32;
}

static void absorb(const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) digest = (digest ^ ((const uint8_t *)data)[i]) * 0x100000001b3u;
}
