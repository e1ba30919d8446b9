#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image_write.h>
#include "driver.h"

static void count_bytes(void *total, void *bytes, int length) { *(int *)total += length; }

int main(void) {
    int total = 0;
    unsigned char *picture = make_picture(128, 3);
    for (int quality = 50; quality < 100; quality += 5)
        stbi_write_jpg_to_func(count_bytes, &total, 128, 128, 3, picture, quality);
    printf("%d\n", total / 1000);
}
