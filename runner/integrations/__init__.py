"""Agent frameworks made durable. Each needs its extra, and nothing else in Runner imports them."""
