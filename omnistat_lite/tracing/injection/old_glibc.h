/* Lets the library load under glibc 2.17, whichever glibc it is built with. A node or a container may be older
   than the machine that built it.

   These functions got a new version when they moved into libc, or later. The linker would choose that one. */
#pragma once

#if defined(__x86_64__)
#define FIRST_VERSION(function, on_x86) __asm__(".symver " #function "," #function "@GLIBC_" on_x86)
#else /* glibc 2.17 is the first for 64-bit Arm and little-endian POWER */
#define FIRST_VERSION(function, on_x86) __asm__(".symver " #function "," #function "@GLIBC_2.17")
#endif

FIRST_VERSION(dladdr, "2.2.5");
FIRST_VERSION(dlclose, "2.2.5");
FIRST_VERSION(dlerror, "2.2.5");
FIRST_VERSION(dlopen, "2.2.5");
FIRST_VERSION(dlsym, "2.2.5");
FIRST_VERSION(glob, "2.2.5");
FIRST_VERSION(pthread_condattr_setclock, "2.3.3");
FIRST_VERSION(pthread_create, "2.2.5");
FIRST_VERSION(pthread_detach, "2.2.5");
FIRST_VERSION(pthread_setname_np, "2.12");
FIRST_VERSION(pthread_sigmask, "2.2.5");
FIRST_VERSION(pthread_timedjoin_np, "2.3.3");
