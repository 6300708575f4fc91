//! Finding the places within a circle or a box.

use smallvec::SmallVec;

use super::sphere::{Area, Point, Region, centroid};
use super::{parse_point, parse_unit, reply_distance, reply_point};
use crate::commands::prelude::*;
use crate::commands::sorted_sets::{Travels, read, store};
use crate::store::{Item, SortedSetBuilder, SortedSetView};
use crate::text::parse_float;

macro_rules! syntax {
    ($($part:literal)?, radius $($store:literal)?) => {
        concat!("key ", $($part,)? " radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC]", $($store)?)
    };
    ($keys:literal, search $output:literal) => {
        concat!(
            $keys,
            " <<FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS radius | BYBOX width height>",
            " <M | KM | FT | MI> | BYPOLYGON count longitude latitude [longitude latitude ...]> [ASC | DESC] [COUNT count [ANY]] ",
            $output
        )
    };
}

pub const FAMILY: Family = Family {
    group: Topic::Geo,
    commands: &[
        Command::read("geosearch", |tx, args, reply| search(tx, args, SearchForm::Search, reply))
            .arity(AtLeast(7))
            .keys(Keys::READS_FIRST)
            .help(syntax!("key", search "[WITHCOORD] [WITHDIST] [WITHHASH]"), "Returns the places in an area."),
        Command::write("geosearchstore", |tx, args, reply| search_or_store(tx, args, SearchForm::SearchStore, reply))
            .flags(Flags::LOGS_DATA)
            .arity(AtLeast(8))
            .keys(&[Keys::at(1, KeyAccess::Write), Keys::at(2, KeyAccess::Read)])
            .deny_oom()
            .help(syntax!("destination source", search "[STOREDIST]"), "Stores the places in an area."),
        Command::write("georadius", |tx, args, reply| search_or_store(tx, args, SearchForm::AroundPoint, reply))
            .flags(Flags::LOGS_DATA)
            .arity(AtLeast(6))
            .keys(&[Keys::at(1, KeyAccess::Read), Keys::Found(|args, visit| find_destination(args, 6, visit))])
            .deny_oom()
            .help(
                syntax!("longitude latitude", radius " [STORE key | STOREDIST key]"),
                "Returns or stores the places near a point.",
            ),
        Command::read("georadius_ro", |tx, args, reply| search(tx, args, SearchForm::AroundPoint, reply))
            .arity(AtLeast(6))
            .keys(Keys::READS_FIRST)
            .help(syntax!("longitude latitude", radius), "Returns the places near a point."),
        Command::write("georadiusbymember", |tx, args, reply| {
            search_or_store(tx, args, SearchForm::AroundMember, reply)
        })
        .flags(Flags::LOGS_DATA)
        .arity(AtLeast(5))
        .keys(&[Keys::at(1, KeyAccess::Read), Keys::Found(|args, visit| find_destination(args, 5, visit))])
        .deny_oom()
        .help(syntax!("member", radius " [STORE key | STOREDIST key]"), "Returns or stores the places near another."),
        Command::read("georadiusbymember_ro", |tx, args, reply| search(tx, args, SearchForm::AroundMember, reply))
            .arity(AtLeast(5))
            .keys(Keys::READS_FIRST)
            .help(syntax!("member", radius), "Returns the places near another."),
    ],
};

/// The key after the last `STORE` or `STOREDIST`, which is the one that counts.
fn find_destination(args: Args, mut position: usize, visit: &mut dyn FnMut(usize, KeyAccess)) {
    let mut destination = None;
    while position + 1 < args.len() {
        if matches!(&*Keyword::new(args[position]), b"STORE" | b"STOREDIST") {
            position += 1;
            destination = Some(position);
        }
        position += 1;
    }
    destination.inspect(|position| visit(*position, KeyAccess::Write));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SearchForm {
    AroundPoint,
    AroundMember,
    Search,
    SearchStore,
}

#[derive(Default)]
struct GeoQuery<'a> {
    /// Missing if the key is.
    centre: Option<Point>,
    /// With the metres in its unit.
    shape: Option<(Region<'static>, f64)>,
    /// Valkey's `BYPOLYGON`, which stands for both.
    corners: Vec<Point>,
    descending: Option<bool>,
    count: Option<usize>,
    takes_any: bool,
    with_distance: bool,
    with_hash: bool,
    with_point: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
}

struct GeoMatch<'a> {
    member: Item<'a>,
    score: f64,
    distance: f64,
}

fn parse_size(arg: &[u8], name: &str) -> Result<f64, Error> {
    parse_float(arg).ok_or_else(|| Error::new(format!("ERR need numeric {name}")))
}

fn parse_circle(radius: &[u8], unit: &[u8]) -> Result<(Region<'static>, f64), Error> {
    let radius = parse_size(radius, "radius")?;
    if radius < 0.0 {
        return Err(Error::fixed("ERR radius cannot be negative"));
    }
    parse_unit(unit).map(|unit| (Region::Circle { radius: radius * unit }, unit))
}

fn parse_box(width: &[u8], height: &[u8], unit: &[u8]) -> Result<(Region<'static>, f64), Error> {
    let (width, height) = (parse_size(width, "width")?, parse_size(height, "height")?);
    if width < 0.0 || height < 0.0 {
        return Err(Error::fixed("ERR height or width cannot be negative"));
    }
    parse_unit(unit)
        .map(|unit| (Region::Box { half_width: width * unit / 2.0, half_height: height * unit / 2.0 }, unit))
}

/// Also returns the arguments that follow.
fn parse_polygon<'a>(count: &[u8], rest: Args<'a>) -> Result<(Vec<Point>, Args<'a>), Error> {
    let count = parse::short_integer(count).or(Err(Error::fixed("ERR invalid number of vertices")))?;
    let split = rest.split_at_checked(2 * count.max(0) as usize).filter(|_| count >= 3);
    let (pairs, rest) = split.ok_or(Error::fixed("ERR GEOSEARCH BYPOLYGON must have at least 3 vertices"))?;
    Ok((pairs.chunks(2).map(|pair| parse_point(pair[0], pair[1])).collect::<Result<_, _>>()?, rest))
}

/// `None` if the key is missing.
fn position_of(set: SortedSetView, member: &[u8]) -> Result<Option<Point>, Error> {
    match set.score(member) {
        None if !set.is_empty() => Err(Error::fixed("ERR could not decode requested zset member")),
        score => Ok(score.map(Point::of_score)),
    }
}

impl<'a> GeoQuery<'a> {
    fn parse(args: Args<'a>, form: SearchForm, may_store: bool, set: SortedSetView) -> Result<Self, Error> {
        let mut query = Self::default();
        let options = match form {
            SearchForm::AroundPoint => {
                query.centre = Some(parse_point(args[2], args[3])?);
                query.shape = Some(parse_circle(args[4], args[5])?);
                &args[6..]
            }
            SearchForm::AroundMember => {
                query.centre = position_of(set, args[2])?;
                query.shape = query.centre.map(|_| parse_circle(args[3], args[4])).transpose()?;
                &args[5..]
            }
            SearchForm::Search => &args[2..],
            SearchForm::SearchStore => {
                query.destination = Some(args[1]);
                &args[3..]
            }
        };
        let has_centre = query.parse_options(options, form, may_store, set)?;
        if query.destination.is_some() && query.details() > 0 {
            let subject = if form == SearchForm::SearchStore { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            return Err(Error::new(format!(
                "ERR {subject} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )));
        }
        if matches!(form, SearchForm::Search | SearchForm::SearchStore)
            && !(has_centre && query.shape.is_some())
            && query.corners.is_empty()
        {
            let choices = if has_centre { "BYRADIUS and BYBOX" } else { "FROMMEMBER or FROMLONLAT" };
            return Err(Error::quoting(&format!("ERR exactly one of {choices} can be specified for "), args[0], ""));
        }
        if query.takes_any && query.count.is_none() {
            return Err(Error::fixed("ERR the ANY argument requires COUNT argument"));
        }
        Ok(query)
    }

    /// Returns whether they name a centre.
    fn parse_options(
        &mut self,
        mut rest: Args<'a>,
        form: SearchForm,
        may_store: bool,
        set: SortedSetView,
    ) -> Result<bool, Error> {
        let (searches, mut from_member) = (matches!(form, SearchForm::Search | SearchForm::SearchStore), None);
        while let [option, after @ ..] = rest {
            rest = after;
            let is_box = self.shape.map(|(shape, _)| matches!(shape, Region::Box { .. }));
            match (&*Keyword::new(option), after) {
                (b"WITHDIST", _) => self.with_distance = true,
                (b"WITHHASH", _) => self.with_hash = true,
                (b"WITHCOORD", _) => self.with_point = true,
                (b"ANY", _) => self.takes_any = true,
                (b"ASC", _) => self.descending = Some(false),
                (b"DESC", _) => self.descending = Some(true),
                (b"COUNT", [count, after @ ..]) => match parse::integer(count)? {
                    ..=0 => return Err(Error::fixed("ERR COUNT must be > 0")),
                    count => (self.count, rest) = (Some(count as usize), after),
                },
                (name @ (b"STORE" | b"STOREDIST"), [key, after @ ..]) if may_store && !searches => {
                    (self.destination, self.stores_distance, rest) = (Some(*key), name == b"STOREDIST", after);
                }
                (b"STOREDIST", _) if form == SearchForm::SearchStore => self.stores_distance = true,
                (b"FROMMEMBER", [member, after @ ..]) if searches && from_member != Some(false) => {
                    (self.centre, from_member, rest) = (position_of(set, member)?, Some(true), after);
                }
                (b"FROMLONLAT", [longitude, latitude, after @ ..]) if searches && from_member != Some(true) => {
                    (self.centre, from_member, rest) = (Some(parse_point(longitude, latitude)?), Some(false), after);
                }
                (b"BYRADIUS", [radius, unit, after @ ..]) if searches && is_box != Some(true) => {
                    (self.shape, rest) = (Some(parse_circle(radius, unit)?), after);
                }
                (b"BYBOX", [width, height, unit, after @ ..]) if searches && is_box != Some(false) => {
                    (self.shape, rest) = (Some(parse_box(width, height, unit)?), after);
                }
                (b"BYPOLYGON", [count, after @ ..]) if searches => (self.corners, rest) = parse_polygon(count, after)?,
                _ => return Err(Error::SYNTAX),
            }
        }
        if !self.corners.is_empty() && (from_member.is_some() || self.shape.is_some()) {
            return Err(Error::SYNTAX);
        }
        Ok(from_member.is_some())
    }

    fn details(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_hash) + usize::from(self.with_point)
    }

    fn find<'s>(&self, set: SortedSetView<'s>) -> SmallVec<[GeoMatch<'s>; 32]> {
        let mut places = SmallVec::new();
        let polygon =
            (!self.corners.is_empty()).then(|| (centroid(&self.corners), (Region::Polygon(&self.corners), 1.0)));
        let Some((centre, (shape, unit))) = polygon.or(self.centre.zip(self.shape)) else { return places };
        let (area, count) = (Area::new(centre, shape), self.count.unwrap_or(usize::MAX));
        let enough = if self.takes_any { count } else { usize::MAX };
        let needs_distance = self.with_distance || self.stores_distance || self.descending.is_some() || count < enough;
        for scores in area.score_ranges() {
            let ranks = set.ranks_by_score(|score| score < scores.start, |score| score >= scores.end, usize::MAX);
            set.sift(
                ranks,
                |score| area.may_hold(score),
                |member, score| {
                    if let Some(metres) = area.distance(Point::of_score(score), needs_distance) {
                        places.push(GeoMatch { member, score, distance: metres / unit });
                    }
                    places.len() < enough
                },
            );
            if places.len() == enough {
                break;
            }
        }
        // The first few of an unordered search would be arbitrary, so a count alone means the nearest.
        if let Some(descending) = self.descending.or((count < enough).then_some(false)) {
            let sign = if descending { -1.0 } else { 1.0 };
            let order = |a: &GeoMatch, b: &GeoMatch| (sign * a.distance).total_cmp(&(sign * b.distance));
            if count < places.len() {
                places.select_nth_unstable_by(count, order);
                places.truncate(count);
            }
            places.sort_by(order);
        }
        places
    }

    fn answer(&self, set: SortedSetView, reply: &mut dyn Reply) {
        let places = self.find(set);
        reply.array(places.len());
        for GeoMatch { member, score, distance } in places {
            if self.details() > 0 {
                reply.array(1 + self.details());
            }
            reply.item(member);
            if self.with_distance {
                reply_distance(reply, distance);
            }
            if self.with_hash {
                reply.integer(score as i64);
            }
            if self.with_point {
                reply_point(reply, Point::of_score(score));
            }
        }
    }
}

fn search(tx: &ReadTx, args: Args, form: SearchForm, reply: &mut dyn Reply) -> Outcome {
    let set = read(tx, args[1])?;
    GeoQuery::parse(args, form, false, set).map(|query| query.answer(set, reply))
}

fn search_or_store(tx: &mut WriteTx, args: Args, form: SearchForm, reply: &mut dyn Reply) -> Outcome {
    let (source, event) = if form == SearchForm::SearchStore { (2, "geosearchstore") } else { (1, "georadiusstore") };
    let set = read(&tx.reader(), args[source])?;
    let query = GeoQuery::parse(args, form, true, set)?;
    let Some(destination) = query.destination else {
        query.answer(set, reply);
        return Ok(());
    };
    let mut result = SortedSetBuilder::default();
    for GeoMatch { member, score, distance } in query.find(set) {
        result.push(&member.text(), if query.stores_distance { distance } else { score });
    }

    // Another server might round a distance, or break a tie, differently.
    store(tx, destination, result, event, Travels::AsResult, reply)
}
