//! Choosing the grid and the block of a launch.

use crate::backend::DeviceInfo;
use crate::base::error::{Result, ensure, unsupported};

const THREADS_PER_BLOCK: u32 = 512;

/// Stands in for a warp size that varies. It bears on speed alone: any block covers its items.
const USUAL_WARP_SIZE: u32 = 32;

/// The shape of a launch. An axis that is not used is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchGeometry {
    /// The number of blocks (WebGPU's workgroups) along each axis, as
    /// [`launch`](crate::CompNode::launch) takes it.
    pub grid: [usize; 3],
    /// The number of threads in a block along each axis.
    pub block: [u32; 3],
}

/// Shapes launches for one GPU so that each item has a thread. Some threads may have no item.
///
/// ```ignore-wasm32
/// use compnode::LaunchPlanner;
///
/// for gpu in compnode::devices_blocking().present.iter().filter(|it| it.max_block.is_some()) {
///     let launch = LaunchPlanner::new(gpu)?.plan_1d(1000)?.expect("there are items");
///     assert!(launch.grid[0] * launch.block[0] as usize >= 1000);
/// }
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LaunchPlanner {
    threads: u32,
    width_limit: u32,
    warp_size: u32,
    max_grid: [u32; 3],
    max_block: [u32; 3],
    max_block_threads: u32,
}

impl LaunchPlanner {
    /// Aims at 512 threads a block, or at as many as the device allows. Fails for a device that
    /// has no grid of blocks, such as the CPU.
    pub fn new(device: &DeviceInfo) -> Result<Self> {
        let (Some(max_grid), Some(max_block), Some(max_block_threads)) =
            (device.max_grid, device.max_block, device.max_block_threads)
        else {
            return Err(unsupported!("{} has no grid of blocks to launch", device.label()));
        };
        let allowed = max_block_threads.min(max_block[0]).min(max_block[1]);
        Ok(Self {
            threads: power_of_two_within(THREADS_PER_BLOCK.min(allowed)),
            width_limit: u32::MAX,
            warp_size: device.warp_size.filter(|&size| size > 0).unwrap_or(USUAL_WARP_SIZE),
            max_grid,
            max_block,
            max_block_threads,
        })
    }

    /// Aims at another number of threads a block. No block has more.
    #[must_use]
    pub fn with_threads(self, threads: u32) -> Self {
        Self { threads, ..self }
    }

    /// Keeps a 2-D block no wider than `limit`, rounded up to a power of two.
    #[must_use]
    pub fn with_width_limit(self, limit: u32) -> Self {
        Self { width_limit: limit, ..self }
    }

    /// A launch over `len` items, or `None` if there are none. Its block is as many whole warps as
    /// fit, which must come to a power of two.
    pub fn plan_1d(&self, len: usize) -> Result<Option<LaunchGeometry>> {
        let Self { threads, warp_size, .. } = *self;
        let block = threads / warp_size * warp_size;
        ensure!(
            block.is_power_of_two(),
            "{threads} threads in warps of {warp_size} make a block of {block}, \
             which is not a power of two"
        );
        if len == 0 {
            return Ok(None);
        }
        self.cover([len, 1], [block, 1]).map(Some)
    }

    /// A launch over `width` by `height` items, or `None` if there are none. Its block is as wide
    /// as it can usefully be, in a power of two, and the remaining threads make its height.
    pub fn plan_2d(&self, width: usize, height: usize) -> Result<Option<LaunchGeometry>> {
        let Self { threads, width_limit, warp_size, .. } = *self;
        ensure!(threads > 0, "a block must have at least 1 thread");
        ensure!(width_limit > 0, "the limit on a block's width must be at least 1");
        if width == 0 || height == 0 {
            return Ok(None);
        }
        // Beyond 32 bits, it matters only that a count is larger than any block.
        let clamped = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let x = clamped(width).min(width_limit).min(power_of_two_within(threads));
        let x = x.next_power_of_two();
        let items = clamped(width.saturating_mul(height));
        let y = items.max(warp_size).div_ceil(x).min(threads / x);
        self.cover([width, height], [x, y]).map(Some)
    }

    fn cover(&self, items: [usize; 2], [x, y]: [u32; 2]) -> Result<LaunchGeometry> {
        let grid = [(items[0], x), (items[1], y)].map(|(n, by)| n.div_ceil(by as usize));
        for (what, wanted, limit) in [
            ("threads along x in a block", x as usize, self.max_block[0]),
            ("threads along y in a block", y as usize, self.max_block[1]),
            ("threads in a block", (x * y) as usize, self.max_block_threads),
            ("blocks along x", grid[0], self.max_grid[0]),
            ("blocks along y", grid[1], self.max_grid[1]),
        ] {
            if wanted > limit as usize {
                return Err(unsupported!("the launch needs {wanted} {what}; the limit is {limit}"));
            }
        }
        Ok(LaunchGeometry { grid: [grid[0], grid[1], 1], block: [x, y, 1] })
    }
}

fn power_of_two_within(limit: u32) -> u32 {
    limit.checked_ilog2().map_or(0, |exponent| 1 << exponent)
}
