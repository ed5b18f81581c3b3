/* Makes each change of ops.h to random images, and prints digests for arm.sh to compare between
 * builds. tests/stages/test_ops.py checks the pixels themselves. */
#include "check.h"

#include "c/ops.h"

enum { CHANGES = FL_ROTATE + 1, IMAGES = 60, SIDE = 70 };

static const double amounts[CHANGES] = {
    [FL_BRIGHTNESS] = 1.3, [FL_CONTRAST] = 0.7, [FL_SATURATION] = 1.6, [FL_SHARPNESS] = 1.9,
    [FL_HUE] = -0.2,       [FL_BLUR] = 1.7,     [FL_POSTERIZE] = 5,    [FL_SOLARIZE] = 100,
    [FL_SHEAR_X] = 0.3,    [FL_SHEAR_Y] = -0.1, [FL_TRANSLATE_X] = 3,  [FL_TRANSLATE_Y] = -2,
    [FL_ROTATE] = 17,
};

int main(void) {
    int avx2 = fl_ops_can_use_avx2();
    printf("avx2=%d\n", avx2);
    for (int change = 0; change < CHANGES; change++) {
        digest = 0;
        for (int i = 0; i < IMAGES; i++) {
            int64_t channels = i % 2 ? 3 : 1;
            /* The first images are the smallest that there are. */
            int64_t height = 1 + (int64_t)(noise() % (uint64_t)fl_min(1 + i * i / 4, SIDE));
            int64_t width = 1 + (int64_t)(noise() % (uint64_t)fl_min(1 + i * i / 4, SIDE));
            uint8_t *memory = malloc((size_t)fl_planes_size(channels, height, width));
            fl_planes image = fl_planes_in(memory, channels, height, width);
            for (int64_t k = 0; k < channels * height * width; k++) memory[k] = 20 + noise() % 200;
            fl_apply_change(&image, (fl_change)change, amounts[change], avx2);
            absorb(image.pixels, (size_t)(channels * height * width));
            free(memory);
        }
        printf("change %d: %016llx\n", change, (unsigned long long)digest);
    }
    printf("%d images\n", CHANGES * IMAGES);
    return 0;
}
