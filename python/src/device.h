#pragma once

#include "record.h"

#include <optional>

struct Device {
    std::shared_ptr<kiln_device> handle;
    kiln_device_info info = {sizeof info};

    explicit Device(const std::optional<std::string> &name) {
        kiln_device *device;
        check(kiln_device_open(name ? name->c_str() : nullptr, &device));
        handle.reset(device, kiln_device_close);
        check(kiln_device_describe(device, &info));
    }
};
