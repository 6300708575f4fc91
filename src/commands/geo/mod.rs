//! Commands on places, which are members of a sorted set whose scores encode their positions.

mod search;
mod sphere;

use smallvec::SmallVec;
use sphere::Point;

use super::prelude::*;
use super::sorted_sets::{AddOptions, add, read};

pub const FAMILIES: &[Family] = &[PLACES, search::FAMILY];

const PLACES: Family = Family {
    group: Topic::Geo,
    commands: &[
        Command::write("geoadd", geoadd).member_at(4).arity(AtLeast(5)).keys(Keys::WRITES_FIRST).deny_oom().help(
            "key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]",
            "Adds or moves places.",
        ),
        Command::read("geopos", geopos)
            .member_at(2)
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .help("key [member ...]", "Returns the longitudes and latitudes of places."),
        Command::read("geohash", geohash)
            .member_at(2)
            .arity(AtLeast(2))
            .keys(Keys::READS_FIRST)
            .help("key [member ...]", "Returns the geohashes of places."),
        Command::read("geodist", geodist)
            .member_at(2)
            .arity(AtLeast(4))
            .keys(Keys::READS_FIRST)
            .help("key member member [M | KM | FT | MI]", "Returns the distance between two places."),
    ],
};

fn parse_point(longitude: &[u8], latitude: &[u8]) -> Result<Point, Error> {
    let (longitude, latitude) = (parse::float(longitude)?, parse::float(latitude)?);
    let point = Some(Point { longitude, latitude }).filter(|point| point.is_on_map());
    point.ok_or_else(|| Error::new(format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}")))
}

/// The metres in a unit.
fn parse_unit(arg: &[u8]) -> Result<f64, Error> {
    match &*Keyword::new(arg) {
        b"M" => Ok(1.0),
        b"KM" => Ok(1000.0),
        b"FT" => Ok(0.3048),
        b"MI" => Ok(1609.34),
        _ => Err(Error::fixed("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn reply_point(reply: &mut dyn Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// With four decimals.
fn reply_distance(reply: &mut dyn Reply, distance: f64) {
    let parts = (distance * 10_000.0).round_ties_even() as u64;
    let mut text = SmallVec::<[u8; 32]>::from_slice(&NumberText::integer(parts / 10_000));
    text.push(b'.');
    text.extend_from_slice(&NumberText::integer(parts % 10_000 + 10_000)[1..]);
    reply.bulk(&text);
}

fn geoadd(tx: &mut WriteTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (options, rest) = (AddOptions::NX | AddOptions::XX | AddOptions::CH).take(&args[2..]);
    let (places @ [_, ..], []) = rest.as_chunks() else { return Err(Error::SYNTAX) };
    if options.contains(AddOptions::NX | AddOptions::XX) {
        return Err(Error::SYNTAX);
    }
    let mut members = SmallVec::<[_; 8]>::new();
    for [longitude, latitude, member] in places {
        members.push((parse_point(longitude, latitude)?.score(), *member));
    }
    if add(tx, args[1], options, &members, reply)? {
        // Scores travel, so that a replica does no arithmetic.
        let scores: SmallVec<[_; 8]> = members.iter().map(|(score, _)| NumberText::float(*score)).collect();
        let pairs = scores.iter().zip(&members).flat_map(|(score, (_, member))| [&**score, member]);
        let key_and_options = &args[1..args.len() - rest.len()];
        let count = key_and_options.len() + 2 * members.len();
        tx.effects().add_with(&[b"ZADD"], count, key_and_options.iter().copied().chain(pairs));
    }
    Ok(())
}

fn points(tx: &ReadTx, args: Args, reply: &mut dyn Reply, answer: fn(&mut dyn Reply, Option<Point>)) -> Outcome {
    let set = read(tx, args[1])?;
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| answer(reply, set.score(member).map(Point::of_score)));
    Ok(())
}

fn geopos(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    points(tx, args, reply, |reply, point| match point {
        Some(point) => reply_point(reply, point),
        None => reply.null_array(),
    })
}

fn geohash(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    points(tx, args, reply, |reply, point| reply.bulk_or_null(point.map(Point::geohash).as_ref().map(|text| &text[..])))
}

fn geodist(tx: &ReadTx, args: Args, reply: &mut dyn Reply) -> Outcome {
    let unit = match args[4..] {
        [] => 1.0,
        [unit] => parse_unit(unit)?,
        _ => return Err(Error::SYNTAX),
    };
    let set = read(tx, args[1])?;
    match [args[2], args[3]].map(|member| set.score(member).map(Point::of_score)) {
        [Some(from), Some(to)] => reply_distance(reply, from.metres_to(to) / unit),
        _ => reply.null(),
    }
    Ok(())
}
