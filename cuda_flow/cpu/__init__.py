"""The Numba kernel of TV-L1, which solves one frame pair on one core.

Names follow the TV-L1 literature: (u, v) is the flow, (ix, iy) the warped image gradient, rho the
residual, and ux, uy, vx, vy the dual variables.
"""
