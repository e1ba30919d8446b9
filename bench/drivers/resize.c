#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb/stb_image_resize.h>
#include "driver.h"

int main(void) {
    static unsigned char resized[300 * 300 * 3];
    unsigned char *picture = make_picture(128, 3);
    for (int side = 60; side <= 300; side += 80)
        printf("%d\n", stbir_resize_uint8(picture, 128, 128, 0, resized, side, side, 0, 3));
    printf("%d\n", resized[1000] / 16);
}
