#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image_write.h>
#include "driver.h"

int main(void) {
    int length;
    unsigned char *file = stbi_write_png_to_mem(make_picture(128, 3), 0, 128, 128, 3, &length);
    printf("%d %u\n", length, checksum(0, file, length));
}
