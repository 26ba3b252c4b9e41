"""The GPU kernel: one program solves one frame pair at one pyramid level.

A program pipelines two iterations over the rows, so it reads and writes the state once per two
iterations. It checks convergence on the device: the host does not synchronize within a level, and
a pair's result is independent of its batch. Saturating a GPU takes hundreds of pairs, which is why
`batching` merges the pairs of several videos.

The state of a pair is [H, 10 planes, P]: the warped gradient, the residual at zero flow,
1 / |gradient|², the flow and its four duals. The pitch P is the width W, rounded up to 32.
Variable names are as in `cuda_flow.cpu`; the suffix 0 denotes the row above.
"""

# Triton reads annotations as argument types, so kernels annotate compile-time constants only.
# mypy: allow-untyped-defs, disable-error-code="assignment, var-annotated, misc"

import triton
import triton.language as tl


@triton.jit
def compute_cubic_weights(t):
    """Return the four Catmull-Rom weights for the fraction t."""
    return (
        t * (t * (1 - 0.5 * t) - 0.5),
        t * t * (1.5 * t - 2.5) + 1,
        t * (t * (2 - 1.5 * t) + 0.5),
        t * t * (0.5 * t - 0.5),
    )


@triton.jit
def update_duals(px, py, u, u_below, x, W, step):
    """Return the updated dual variables (px, py) of the flow component u."""
    delta_x = step * (tl.gather(u, tl.minimum(x + 1, W - 1), 0) - u)
    delta_y = step * (u_below - u)
    scale = 1 / (1 + tl.sqrt(delta_x * delta_x + delta_y * delta_y))
    return (px + delta_x) * scale, (py + delta_y) * scale


@triton.jit
def compute_divergence(px, py, py_above, x):
    """Return the backward-difference divergence of the dual field (px, py) in one row."""
    return px - tl.where(x > 0, tl.gather(px, tl.maximum(x - 1, 0), 0), 0.0) + py - py_above


@triton.jit
def load_row(state, y, x, mask, H, P, first_plane: tl.constexpr, plane_count: tl.constexpr):
    """Return a tuple of planes of row y, which is clamped to the image."""
    row = state + tl.minimum(tl.maximum(y, 0), H - 1) * 10 * P + x
    planes = ()
    for j in tl.static_range(first_plane, first_plane + plane_count):
        planes += (tl.load(row + j * P, mask, 0.0),)
    return planes


@triton.jit
def run_sweep(state, x, mask, H, W, P, max_step, theta, dual_step):
    """Run two iterations in one pass, the second a row behind; return its squared flow change."""
    zero = tl.zeros(x.shape, tl.float32)
    above = ((zero, zero, zero, zero, zero, zero), (zero, zero, zero, zero, zero, zero))
    squared_change = zero
    next_row = load_row(state, 0, x, mask, H, P, 4, 6)
    for leading_y in range(H + 2):
        row = next_row
        next_row = load_row(state, leading_y + 1, x, mask, H, P, 4, 6)
        next_above = ()
        for iteration in tl.static_range(2):
            y = leading_y - iteration
            ix, iy, rho, inverse = load_row(state, y, x, mask, H, P, 0, 4)
            u, v, ux, uy, vx, vy = row
            u0, v0, ux0, uy0, vx0, vy0 = above[iteration]
            data_step = tl.clamp(-(rho + ix * u + iy * v) * inverse, -max_step, max_step)
            du = data_step * ix + theta * compute_divergence(ux, uy, uy0, x)
            dv = data_step * iy + theta * compute_divergence(vx, vy, vy0, x)
            u = tl.where(y < H, u + du, u0)
            v = tl.where(y < H, v + dv, v0)
            if iteration == 1:
                squared_change += tl.where(mask & (y >= 0) & (y < H), du * du + dv * dv, 0.0)
            next_above += ((u, v, ux, uy, vx, vy),)
            step = tl.where(y > 0, dual_step, 0.0)
            ux0, uy0 = update_duals(ux0, uy0, u0, u, x, W, step)
            vx0, vy0 = update_duals(vx0, vy0, v0, v, x, W, step)
            row = (u0, v0, ux0, uy0, vx0, vy0)
        above = next_above
        for j in tl.static_range(6):
            tl.store(
                state + ((leading_y - 2) * 10 + 4 + j) * P + x, row[j], mask & (leading_y >= 2)
            )
    tl.debug_barrier()
    return tl.sum(squared_change)


@triton.jit
def warp_image(state, first_image, taps, x, mask, H, W, P):
    """Linearize the second frame around the current flow: set planes 0 to 3 of the state."""
    stride = W + 9
    plane_size = (H + 9) * stride
    for y in range(H):
        u, v = load_row(state, y, x, mask, H, P, 4, 2)
        warped_x = tl.minimum(tl.maximum(x + u, -2.0), W + 1.0) + 3
        warped_y = tl.minimum(tl.maximum(y + v, -2.0), H + 1.0) + 3
        x0 = warped_x.to(tl.int32)
        y0 = warped_y.to(tl.int32)
        column_weights = compute_cubic_weights(warped_x - x0)
        row_weights = compute_cubic_weights(warped_y - y0)
        value = tl.zeros(x.shape, tl.float32)
        ix = value
        iy = value
        for j in tl.static_range(4):
            tap = taps + (y0 + j) * stride + x0
            for i in tl.static_range(4):
                weight = column_weights[i] * row_weights[j]
                value += weight * tl.load(tap + i, mask, 0.0)
                ix += weight * tl.load(tap + plane_size + i, mask, 0.0)
                iy += weight * tl.load(tap + 2 * plane_size + i, mask, 0.0)
        rho = value - ix * u - iy * v - tl.load(first_image + y * W + x, mask, 0.0)
        row = state + y * 10 * P + x
        tl.store(row, ix, mask)
        tl.store(row + P, iy, mask)
        tl.store(row + 2 * P, rho, mask)
        tl.store(row + 3 * P, 1 / tl.maximum(ix * ix + iy * iy, 1e-12), mask)
    tl.debug_barrier()


@triton.jit(do_not_specialize=["H", "W", "warps", "iterations"])
def solve_level(
    images, taps, pairs, flow, state, H, W, P, max_step, theta, dual_step, tolerance, warps,
    iterations, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Refine `flow` [pairs, 2, H, W] in place. The program id is the index into `pairs`."""
    pair = tl.program_id(0).to(tl.int64)
    images += tl.load(pairs + 2 * pair) * H * W
    taps += tl.load(pairs + 2 * pair + 1) * 3 * (H + 9) * (W + 9)
    state += pair * H * 10 * P
    flow += pair * 2 * H * W
    x = tl.arange(0, COLUMNS)
    mask = x < W
    for y in range(H):
        for j in tl.static_range(6):
            initial_value = tl.load(flow + (j * H + y) * W + x, mask & (j < 2), 0.0)
            tl.store(state + (y * 10 + 4 + j) * P + x, initial_value, mask)
    tl.debug_barrier()
    for _ in range(warps):
        warp_image(state, images, taps, x, mask, H, W, P)
        completed_iterations = 0
        check_interval = 2  # iterations until the next convergence check
        while check_interval > 0:
            error = 0.0
            for _ in range(check_interval // 2):
                error = run_sweep(state, x, mask, H, W, P, max_step, theta, dual_step)
            completed_iterations += check_interval
            interval = (tl.minimum(error / tolerance, 1e6).to(tl.int32) + 2) // 2 * 2
            check_interval = tl.where(
                error <= tolerance, 0, tl.minimum(interval, iterations - completed_iterations)
            )
    for y in range(H):
        for j in tl.static_range(2):
            result = tl.load(state + (y * 10 + 4 + j) * P + x, mask)
            tl.store(flow + (j * H + y) * W + x, result, mask)


def get_launch_config(width: int) -> tuple[int, dict[str, int]]:
    """Return (COLUMNS, launch options): two pixels per thread, or more at the 32-warp limit."""
    columns = triton.next_power_of_2(width)
    num_warps = min(max(1, columns // 64), 32)
    return columns, {"num_warps": num_warps, "num_stages": 1, "enable_fp_fusion": True}
