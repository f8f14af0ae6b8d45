// A program that times its own lines. Usage: lines SECONDS. It prints "line N: PERCENT" for each.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <map>
#include <thread>
#include <unistd.h>
#include <vector>

static std::map<int, double> spent;
static volatile double sink;
static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }
#define TIMED(...) { double began = now(); __VA_ARGS__; spent[__LINE__] += now() - began; }

namespace model {
struct Grid {
    std::vector<double> cells = std::vector<double>(200000);
    int zeros = open("/dev/zero", O_RDONLY);
    char page[4096];

    __attribute__((always_inline)) void relax() {
        TIMED(for (int i = 0; i < 6000000; i++) sink = sink * 0.999 + 1e-9)
    }
    void step() {
        relax();
        TIMED(for (double &cell : cells) cell = std::sin(rand()) + std::pow(rand(), 0.3))
        TIMED(std::sort(cells.begin(), cells.end()))
        TIMED(for (int i = 0; i < 40000; i++) sink = read(zeros, page, sizeof page))
        TIMED(std::this_thread::sleep_for(std::chrono::milliseconds(12)))
    }
};
}

int main(int, char **words) {
    model::Grid grid;
    double began = now();
    while (now() - began < atof(words[1])) grid.step();
    for (auto [line, seconds] : spent) printf("line %d: %.1f\n", line, 100 * seconds / (now() - began));
}
