"""The monitor's kernels. Arrays by column are padded to whole strides, with zeros that raise no sign."""
