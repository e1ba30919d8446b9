#define STB_PERLIN_IMPLEMENTATION
#include <stb/stb_perlin.h>
#include "driver.h"

int main(void) {
    double sum = 0;
    for (int at = 0; at < 25000; at++)
        sum += stb_perlin_turbulence_noise3(at % 200 * 0.03f, at / 200 * 0.03f, 0.5f, 2.0f, 0.5f, 4);
    printf("%.0f\n", sum / 10);
}
