#define STBRP_STATIC
#define STB_RECT_PACK_IMPLEMENTATION
#include <stb/stb_rect_pack.h>
#include "driver.h"

int main(void) {
    static stbrp_rect rects[3000];
    static stbrp_node nodes[1024];
    stbrp_context context;
    for (int at = 0; at < 3000; at++)
        rects[at] = (stbrp_rect){.id = at, .w = 2 + next_random() % 24, .h = 2 + next_random() % 24};
    stbrp_init_target(&context, 1024, 1024, nodes, 1024);
    stbrp_setup_heuristic(&context, STBRP_HEURISTIC_Skyline_BF_sortHeight);
    printf("%d\n", stbrp_pack_rects(&context, rects, 3000));
}
