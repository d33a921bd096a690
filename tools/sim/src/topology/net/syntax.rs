// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The syntax of one line of a net file.

use winnow::ascii::{alpha1, dec_uint, digit1, hex_uint, space0, space1, Caseless};
use winnow::combinator::{alt, delimited, eof, opt, preceded, repeat, terminated};
use winnow::error::EmptyError;
use winnow::token::{one_of, rest, take_till};
use winnow::Parser;

use super::UNPLUGGED;
use crate::topology::error::quote;
use crate::topology::NodeKind;

/// A parser's result. A failure has no detail, since the message shows the line and its form.
type Parsed<T> = Result<T, EmptyError>;

/// A line.
pub enum Line<'a> {
    /// A blank line, a comment or a heading.
    Ignored,
    /// A value for the records that follow.
    Setting(Setting),
    /// The line that begins a node.
    Node(NodeLine<'a>),
    /// One end of a cable.
    Port(PortLine<'a>),
}

/// A line such as `vendid=0x2c9`.
pub enum Setting {
    /// The next node's vendor.
    Vendor(u64),
    /// The device id of all later nodes.
    Device(u64),
    /// The next node's system GUID.
    SystemGuid(u64),
    /// The GUID of the next node of a kind, and that of its port 0 if it is a switch.
    Guid(NodeKind, u64, Option<u64>),
    /// The GUID of the next node of a kind, as an offset from the last [`Setting::Guid`].
    GuidOffset(NodeKind, u64),
    /// A default for one of the ports' options, which is named by its letter.
    Default(char, u64),
}

/// A line such as `Switch 36 "id" # "description" base port 0 lid 1 lmc 0`.
pub struct NodeLine<'a> {
    /// What the node is.
    pub kind: NodeKind,
    /// The number of its ports.
    pub ports: usize,
    /// Its id.
    pub id: &'a str,
    /// Its description.
    pub description: Option<&'a str>,
}

/// A line such as `[1](guid) "peer"[2](guid) w=2 # "description" lid 1 4xQDR`.
pub struct PortLine<'a> {
    /// The port's number.
    pub port: usize,
    /// The port's GUID.
    pub guid: Option<u64>,
    /// The id of the node at the other end.
    pub peer: &'a str,
    /// The port at the other end.
    pub peer_port: usize,
    /// That port's GUID.
    pub peer_guid: Option<u64>,
    /// The letter and value of each option before the comment.
    pub options: Vec<(char, u64)>,
    /// The part of the comment that follows the peer's description.
    pub remarks: &'a str,
    /// Whether the cable is in its ports.
    pub plugged: bool,
}

/// Reads a line.
pub fn parse(line: &str) -> Result<Line<'_>, String> {
    let line = line.trim();
    let expected = |form: &str| format!("expected {form}, found {}", quote(line));
    let unsupported = |what: &str| Err(format!("ibsim's {what} are not supported"));
    if line.is_empty() || line.starts_with('#') {
        let port = preceded((Caseless(UNPLUGGED), space0), port_line).parse(line);
        return Ok(port.map_or(Line::Ignored, |port| {
            Line::Port(PortLine {
                plugged: false,
                ..port
            })
        }));
    }
    if line.starts_with('[') {
        let port = port_line.parse(line).map(Line::Port);
        return port.map_err(|_| expected("[port] \"peer\"[port]"));
    }
    if line.starts_with("@[") {
        return unsupported("port aliases");
    }

    let (keyword, tail) = line.split_at(
        line.find(|c: char| !c.is_ascii_alphabetic())
            .unwrap_or(line.len()),
    );
    let node = |kind| {
        let node = (|input: &mut _| node_line(kind, input))
            .parse(tail)
            .map(Line::Node);
        node.map_err(|_| expected(&format!("{keyword} <ports> \"id\"")))
    };
    let not_a_number = |_| expected(&format!("{keyword}=<number>"));
    let value = |setting: fn(u64) -> Setting| {
        let value = delimited(symbol('='), number, comment).parse(tail);
        value.map(setting).map(Line::Setting).map_err(not_a_number)
    };
    let guid = |kind| {
        let setting = (|input: &mut _| guid_setting(kind, input)).parse(tail);
        setting.map(Line::Setting).map_err(not_a_number)
    };
    match keyword.to_ascii_lowercase().as_str() {
        "switch" => node(NodeKind::Switch),
        "ca" | "hca" => node(NodeKind::Adapter),
        "rt" | "router" => node(NodeKind::Router),
        "switchguid" | "switchguids" => guid(NodeKind::Switch),
        "caguid" | "caguids" | "hcaguid" | "hcaguids" => guid(NodeKind::Adapter),
        "rtguid" | "rtguids" => guid(NodeKind::Router),
        "vendid" => value(Setting::Vendor),
        "devid" => value(Setting::Device),
        "sysimgguid" => value(Setting::SystemGuid),
        "width" => value(|mask| Setting::Default('w', mask)),
        "speed" => value(|mask| Setting::Default('s', mask)),
        "extspeed" => value(|mask| Setting::Default('e', mask)),
        name @ ("include" | "do" | "module") => unsupported(&format!("\"{name}\" lines")),
        _ if heading.parse(line).is_ok() => Ok(Line::Ignored),
        _ => Err(format!("unknown line {}", quote(line))),
    }
}

/// Reads one word as an option, if it is one.
pub fn parse_option(word: &str) -> Option<(char, u64)> {
    option.parse(word).ok()
}

/// Parses a heading of `ibnetdiscover --grouping`, or ibsim's switch for debugging its parser.
fn heading(input: &mut &str) -> Parsed<()> {
    let guid = opt((symbol('('), Caseless("guid"), space0, hex, symbol(')')));
    alt((
        (Caseless("chassis"), space1, digit1, guid, comment).void(),
        (Caseless("non-chassis"), space1, Caseless("nodes"), comment).void(),
        (Caseless("hostname:"), rest).void(),
        (Caseless("pdebug"), symbol('='), number, comment).void(),
    ))
    .parse_next(input)
}

/// Parses what follows a keyword such as `caguid`.
fn guid_setting(kind: NodeKind, input: &mut &str) -> Parsed<Setting> {
    let absolute = preceded(symbol('='), (number, opt(port_guid)))
        .map(|(guid, port_guid)| Setting::Guid(kind, guid, port_guid));
    let relative = preceded(symbol('+'), number).map(|offset| Setting::GuidOffset(kind, offset));
    terminated(alt((absolute, relative)), comment).parse_next(input)
}

/// Parses what follows a keyword such as `Switch`.
fn node_line<'a>(kind: NodeKind, input: &mut &'a str) -> Parsed<NodeLine<'a>> {
    let (ports, id, comment) = (preceded(space0, count), id, comment).parse_next(input)?;
    Ok(NodeLine {
        kind,
        ports,
        id,
        description: description(comment),
    })
}

/// Returns the description in the comment of a node's line.
fn description(comment: &str) -> Option<&str> {
    // Quotes in a description are not escaped, so it extends to the last one.
    if let Some(quoted) = comment.strip_prefix('"') {
        return Some(quoted.rsplit_once('"').map_or(quoted, |(text, _)| text));
    }
    // Early versions of `ibnetdiscover` write no quotes.
    let end = [
        " enhanced port ",
        " base port ",
        " port 0 lid ",
        " lid ",
        " lmc ",
    ]
    .iter()
    .find_map(|suffix| comment.rfind(suffix));
    Some(comment[..end.unwrap_or(comment.len())].trim_end()).filter(|text| !text.is_empty())
}

/// Parses a port's line. As in ibsim, the peer's port is 1 unless it is given.
fn port_line<'a>(input: &mut &'a str) -> Parsed<PortLine<'a>> {
    let (port, guid) = port.parse_next(input)?;
    let (peer, peer_port) = (id, opt(self::port)).parse_next(input)?;
    let (peer_port, peer_guid) = peer_port.unwrap_or((1, None));
    let (options, comment) = (repeat(0.., option), comment).parse_next(input)?;
    Ok(PortLine {
        port,
        guid,
        peer,
        peer_port,
        peer_guid,
        options,
        remarks: comment
            .rsplit_once('"')
            .map_or(comment, |(_, remarks)| remarks),
        plugged: true,
    })
}

/// Parses `[1][ext 3](guid)` into a number and a GUID. `ext` is the port's label on a chassis.
fn port(input: &mut &str) -> Parsed<(usize, Option<u64>)> {
    let label = || opt((symbol('['), Caseless("ext"), space0, digit1, symbol(']')));
    (
        delimited(symbol('['), count, symbol(']')),
        delimited(label(), opt(port_guid), label()),
    )
        .parse_next(input)
}

/// Parses a GUID in parentheses.
fn port_guid(input: &mut &str) -> Parsed<u64> {
    delimited(symbol('('), hex, symbol(')')).parse_next(input)
}

/// Parses an option such as `w=2`. As in ibsim, its first letter names it.
fn option(input: &mut &str) -> Parsed<(char, u64)> {
    let letter = alpha1.verify_map(|name: &str| name.chars().next());
    let (_, letter, _, value) = (space0, letter, symbol('='), number).parse_next(input)?;
    Ok((letter.to_ascii_lowercase(), value))
}

/// Parses an id in quotes.
fn id<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    delimited(
        (space0, '"'),
        take_till(1.., |c: char| c == '"' || c.is_control()),
        '"',
    )
    .parse_next(input)
}

/// Parses the end of a line, and returns its comment, which may be empty.
fn comment<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    alt((preceded(symbol('#'), rest), preceded(space0, eof))).parse_next(input)
}

/// Parses a decimal number.
fn count(input: &mut &str) -> Parsed<usize> {
    digit1.parse_to().parse_next(input)
}

/// Parses a number that is hexadecimal after `0x`, and otherwise decimal.
fn number(input: &mut &str) -> Parsed<u64> {
    alt((preceded(Caseless("0x"), hex_uint), dec_uint)).parse_next(input)
}

/// Parses a hexadecimal number, with or without `0x`.
fn hex(input: &mut &str) -> Parsed<u64> {
    preceded(opt(Caseless("0x")), hex_uint).parse_next(input)
}

/// Returns a parser of one character and the blanks around it.
fn symbol<'a>(symbol: char) -> impl Parser<&'a str, char, EmptyError> {
    delimited(space0, one_of(symbol), space0)
}
