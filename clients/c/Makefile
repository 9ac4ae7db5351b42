BUILD ?= build
# The package is named msgpack-c from its release 6 on.
PACKAGES := libzmq $(shell pkg-config --exists msgpack-c && echo msgpack-c || echo msgpack)
CFLAGS ?= -O2
override CFLAGS += -std=c11 -Wall -Wextra -Wpedantic $(shell pkg-config --cflags $(PACKAGES))
LDLIBS += $(shell pkg-config --libs $(PACKAGES))

all: $(BUILD)/libsomstream.a $(BUILD)/example
.PHONY: all

$(BUILD)/%: %.c $(BUILD)/libsomstream.a
	$(CC) $(CFLAGS) -I. $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/libsomstream.a: $(BUILD)/somstream.o $(BUILD)/link.o $(BUILD)/route.o
	$(AR) rcs $@ $^

$(BUILD)/%.o: %.c somstream.h link.h route.h
	mkdir -p $(BUILD)
	$(CC) $(CFLAGS) -c -o $@ $<
