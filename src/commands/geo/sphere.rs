//! Points on the Earth, their scores, and the cells that cover an area.
//!
//! The arithmetic is in the same order as Redis's, so that scores, coordinates and distances agree to the last digit.

use std::f64::consts::PI;
use std::ops::Range;

use arrayvec::ArrayVec;

const EARTH_RADIUS: f64 = 6_372_797.560_856;
const RADIANS_PER_DEGREE: f64 = PI / 180.0;
/// Half the width of the Mercator map, in metres.
const HALF_MAP: f64 = 20_037_726.37;
/// Where the Mercator map becomes square.
const MAX_LATITUDE: f64 = 85.051_128_78;
const MAX_LONGITUDE: f64 = 180.0;
/// The bits of each coordinate in a score.
const FULL_DEPTH: u32 = 26;

#[derive(Clone, Copy, Default)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

/// One of 2^depth by 2^depth parts of the map.
#[derive(Clone, Copy, PartialEq, Eq)]
struct MapCell {
    column: u32,
    row: u32,
    depth: u32,
}

/// The masks of a perfect shuffle, from single bits up.
const MASKS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

/// The bits of a score that give its column, and its row.
const AXES: [u64; 2] = [MASKS[0] << 1, MASKS[0]];

/// Moves each bit to twice its position.
fn spread(bits: u32) -> u64 {
    (0..5).rev().fold(bits.into(), |bits, step| (bits | bits << (1 << step)) & MASKS[step])
}

#[inline]
fn gather(bits: u64) -> u32 {
    (0..5).fold(bits & MASKS[0], |bits, step| (bits | bits >> (1 << step)) & MASKS[step + 1]) as u32
}

impl MapCell {
    fn holding(point: Point, depth: u32, max_latitude: f64) -> Self {
        let index = |angle: f64, max: f64| ((angle + max) / (2.0 * max) * f64::from(1 << depth)) as u32;
        Self { column: index(point.longitude, MAX_LONGITUDE), row: index(point.latitude, max_latitude), depth }
    }

    fn bits(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }

    /// The south-west and north-east corners.
    #[inline]
    fn corners(self) -> [Point; 2] {
        let edge = |index: f64, max: f64| index / f64::from(1 << self.depth) * (2.0 * max) - max;
        [0.0, 1.0].map(|step| Point {
            longitude: edge(f64::from(self.column) + step, MAX_LONGITUDE),
            latitude: edge(f64::from(self.row) + step, MAX_LATITUDE),
        })
    }

    /// Wraps round at the edges of the map.
    fn moved(self, east: i32, north: i32) -> Self {
        let step = |index: u32, by| if by == 0 { index } else { index.wrapping_add_signed(by) % (1 << self.depth) };
        Self { column: step(self.column, east), row: step(self.row, north), ..self }
    }

    /// From the least to the most that it can hold within a [window](Area::window).
    fn scores(self, window: [[u64; 2]; 2]) -> Option<Range<f64>> {
        let [first, next] = [0, 1].map(|step| (self.bits() + step) << (2 * (FULL_DEPTH - self.depth)));
        let clip = |axis: usize| {
            let (low, high) =
                ((first & AXES[axis]).max(window[axis][0]), ((next - 1) & AXES[axis]).min(window[axis][1]));
            (low <= high).then_some((low, high))
        };
        let (columns, rows) = (clip(0)?, clip(1)?);
        Some((columns.0 | rows.0) as f64..((columns.1 | rows.1) + 1) as f64)
    }
}

impl Point {
    pub fn is_on_map(self) -> bool {
        self.longitude.abs() <= MAX_LONGITUDE && self.latitude.abs() <= MAX_LATITUDE
    }

    pub fn score(self) -> f64 {
        MapCell::holding(self, FULL_DEPTH, MAX_LATITUDE).bits() as f64
    }

    /// The middle of the cell that a score names.
    #[inline]
    pub fn of_score(score: f64) -> Self {
        let bits = if score.abs() < 1e18 { score as i64 as u64 } else { score as i128 as u64 };
        let [low, high] = MapCell { column: gather(bits >> 1), row: gather(bits), depth: FULL_DEPTH }.corners();
        Self {
            longitude: ((low.longitude + high.longitude) / 2.0).clamp(-MAX_LONGITUDE, MAX_LONGITUDE),
            latitude: ((low.latitude + high.latitude) / 2.0).clamp(-MAX_LATITUDE, MAX_LATITUDE),
        }
    }

    /// The standard geohash, whose map reaches the poles. A score has no bits for the last letter.
    pub fn geohash(self) -> [u8; 11] {
        let bits = MapCell::holding(self, FULL_DEPTH, 90.0).bits();
        let digit = |at: usize| if at < 10 { (bits >> (47 - 5 * at)) as usize % 32 } else { 0 };
        std::array::from_fn(|at| b"0123456789bcdefghjkmnpqrstuvwxyz"[digit(at)])
    }

    #[inline]
    fn metres_north_or_south(self, other: Self) -> f64 {
        EARTH_RADIUS * (other.latitude * RADIANS_PER_DEGREE - self.latitude * RADIANS_PER_DEGREE).abs()
    }

    /// By the haversine formula.
    #[inline]
    pub fn metres_to(self, other: Self) -> f64 {
        let half_sine = |from: f64, to: f64| ((to * RADIANS_PER_DEGREE - from * RADIANS_PER_DEGREE) / 2.0).sin();
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.metres_north_or_south(other);
        }
        let up = half_sine(self.latitude, other.latitude);
        let narrowing = (self.latitude * RADIANS_PER_DEGREE).cos() * (other.latitude * RADIANS_PER_DEGREE).cos();
        2.0 * EARTH_RADIUS * (up * up + narrowing * across * across).sqrt().min(1.0).asin()
    }
}

/// Sizes are in metres, from the centre to the edge.
#[derive(Clone, Copy)]
pub enum Region<'a> {
    Circle {
        radius: f64,
    },
    Box {
        half_width: f64,
        half_height: f64,
    },
    /// Its edges are straight in degrees.
    Polygon(&'a [Point]),
}

pub struct Area<'a> {
    centre: Point,
    shape: Region<'a>,
    /// No point inside is further from the centre on either axis, in degrees. It saves most of the trigonometry.
    reach: Point,
    /// The same for scores: the least and the most of their bits on each of the [`AXES`].
    window: [[u64; 2]; 2],
}

impl Region<'_> {
    fn half_sizes(self) -> (f64, f64) {
        match self {
            Self::Circle { radius } => (radius, radius),
            Self::Box { half_width, half_height } => (half_width, half_height),
            Self::Polygon(_) => (f64::INFINITY, f64::INFINITY),
        }
    }
}

/// The point above the mean of these in space.
pub fn centroid(points: &[Point]) -> Point {
    let sums = points.iter().fold([0.0; 3], |[x, y, z], point| {
        let (across, up) = (point.longitude * RADIANS_PER_DEGREE, point.latitude * RADIANS_PER_DEGREE);
        [x + up.cos() * across.cos(), y + up.cos() * across.sin(), z + up.sin()]
    });
    let [x, y, z] = sums.map(|sum: f64| sum / points.len() as f64);
    Point { longitude: y.atan2(x) / RADIANS_PER_DEGREE, latitude: z.atan2((x * x + y * y).sqrt()) / RADIANS_PER_DEGREE }
}

/// Whether a line from `point` to the east crosses an odd number of edges.
fn encloses(corners: &[Point], point: Point) -> bool {
    let is_crossed = |(from, to): &(&Point, &Point)| {
        let across = (to.longitude - from.longitude) * (point.latitude - from.latitude) / (to.latitude - from.latitude);
        (from.latitude > point.latitude) != (to.latitude > point.latitude) && point.longitude < across + from.longitude
    };
    corners.iter().zip(corners.last().into_iter().chain(corners)).filter(is_crossed).count() % 2 == 1
}

fn degrees(metres: f64) -> f64 {
    metres / EARTH_RADIUS / RADIANS_PER_DEGREE
}

impl<'a> Area<'a> {
    pub fn new(centre: Point, shape: Region<'a>) -> Self {
        // Room for rounding, and for an arc being shorter than the parallel under it while both are small.
        let loosely = |degrees: f64| degrees * 1.01 + 1e-9;
        let (half_width, half_height) = shape.half_sizes();
        let latitude = loosely(degrees(half_height));
        let narrowest = ((centre.latitude.abs() + latitude).min(90.0) * RADIANS_PER_DEGREE).cos();
        let longitude = Some(loosely(degrees(half_width) / narrowest)).filter(|reach| *reach < 10.0);
        let reach = Point { longitude: longitude.unwrap_or(360.0), latitude };
        // A score stands for the middle of its cell, which is under 0.00001 degrees wide.
        let corners = [-1.0, 1.0].map(|side| Point {
            longitude: centre.longitude + side * (reach.longitude + 1e-5),
            latitude: centre.latitude + side * (reach.latitude + 1e-5),
        });
        let window =
            match corners.iter().all(|corner| corner.is_on_map() && corner.score() < (1u64 << (2 * FULL_DEPTH)) as f64)
            {
                true => AXES.map(|axis| corners.map(|corner| corner.score() as u64 & axis)),
                false => AXES.map(|axis| [0, axis]),
            };
        Self { centre, shape, reach, window }
    }

    /// A quick test that most points outside fail, for a score in one of the [`Area::score_ranges`].
    #[inline(always)]
    pub fn may_hold(&self, score: f64) -> bool {
        let is_within = |axis: usize| {
            let [low, high] = self.window[axis];
            (score as u64 & AXES[axis]).wrapping_sub(low) <= high - low
        };
        is_within(0) & is_within(1)
    }

    /// A point's distance from the centre, if it is inside. Unless that `is_needed`, it may be given as zero.
    #[inline]
    pub fn distance(&self, point: Point, is_needed: bool) -> Option<f64> {
        let metres = || if is_needed { self.centre.metres_to(point) } else { 0.0 };
        let (centre, across) = (self.centre, (point.longitude - self.centre.longitude).abs());
        if (point.latitude - centre.latitude).abs() > self.reach.latitude
            || across.min(360.0 - across) > self.reach.longitude
        {
            return None;
        }
        match self.shape {
            Region::Circle { radius } => Some(centre.metres_to(point)).filter(|metres| *metres <= radius),
            Region::Box { half_width, half_height } => {
                let inside = point.metres_north_or_south(centre) <= half_height
                    && point.metres_to(Point { longitude: centre.longitude, ..point }) <= half_width;
                inside.then(metres)
            }
            Region::Polygon(corners) => encloses(corners, point).then(metres),
        }
    }

    /// The south-west and north-east corners of a box around the area.
    fn bounds(&self) -> [Point; 2] {
        if let Region::Polygon(corners) = self.shape {
            return [f64::min, f64::max].map(|pick| {
                corners.iter().fold(corners[0], |so_far, corner| Point {
                    longitude: pick(so_far.longitude, corner.longitude),
                    latitude: pick(so_far.latitude, corner.latitude),
                })
            });
        }
        let (Point { longitude, latitude }, (half_width, half_height)) = (self.centre, self.shape.half_sizes());
        let up = degrees(half_height);
        let poleward = if latitude < 0.0 { latitude - up } else { latitude + up };
        let across = half_width / EARTH_RADIUS / (poleward * RADIANS_PER_DEGREE).cos() / RADIANS_PER_DEGREE;
        [-1.0, 1.0].map(|side| Point { longitude: longitude + side * across, latitude: latitude + side * up })
    }

    /// The depth at which a cell is about as big as the area.
    fn depth(&self) -> u32 {
        let mut radius = match self.shape {
            Region::Circle { radius } => radius,
            Region::Box { half_width, half_height } => (half_width * half_width + half_height * half_height).sqrt(),
            Region::Polygon(_) => {
                let [low, high] = self.bounds();
                let corners =
                    [low, high, Point { latitude: low.latitude, ..high }, Point { latitude: high.latitude, ..low }];
                corners.into_iter().map(|corner| self.centre.metres_to(corner)).fold(0.0, f64::max)
            }
        };
        if radius == 0.0 {
            return FULL_DEPTH;
        }
        let latitude = self.centre.latitude.abs();
        let mut depth = -1 - i32::from(latitude > 66.0) - i32::from(latitude > 80.0);
        while radius < HALF_MAP {
            radius *= 2.0;
            depth += 1;
        }
        depth.clamp(1, FULL_DEPTH as i32) as u32
    }

    /// The scores of the centre's cell and of the neighbours that the area may reach, in the order that Redis searches.
    pub fn score_ranges(&self) -> impl Iterator<Item = Range<f64>> {
        let [low, high] = self.bounds();
        let mut centre = MapCell::holding(self.centre, self.depth(), MAX_LATITUDE);
        let falls_short = centre.moved(0, 1).corners()[1].latitude < high.latitude
            || centre.moved(0, -1).corners()[0].latitude > low.latitude
            || centre.moved(1, 0).corners()[1].longitude < high.longitude
            || centre.moved(-1, 0).corners()[0].longitude > low.longitude;
        if falls_short && centre.depth > 1 {
            centre = MapCell::holding(self.centre, centre.depth - 1, MAX_LATITUDE);
        }
        let ([south_west, north_east], mut cells) = (centre.corners(), ArrayVec::<_, 9>::new());
        for (east, north) in [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)] {
            let is_out_of_reach = (north < 0 && south_west.latitude < low.latitude)
                || (north > 0 && north_east.latitude > high.latitude)
                || (east < 0 && south_west.longitude < low.longitude)
                || (east > 0 && north_east.longitude > high.longitude);
            let cell = centre.moved(east, north);
            if (centre.depth == 1 || !is_out_of_reach) && !cells.contains(&cell) {
                cells.push(cell);
            }
        }
        cells.into_iter().filter_map(|cell| cell.scores(self.window))
    }
}
