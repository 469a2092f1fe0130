//! Draws a few nodes as SVG, in layers from the inputs down.

use std::fmt;

use super::html::Text;
use crate::rewrite::Drawing;

const ROW_HEIGHT: f32 = 46.0;
const BOX_HEIGHT: f32 = 24.0;
const GAP: f32 = 10.0;
const LETTER_WIDTH: f32 = 7.3;
/// A node with more inputs from outside gets one box for the rest.
const MOST_INPUTS: usize = 5;
const MOST_IN_A_ROW: usize = 7;

struct Item<'a> {
    name: &'a str,
    label: String,
    class: &'static str,
    sources: Vec<usize>,
    row: usize,
    centre: f32,
}

impl Item<'_> {
    fn width(&self) -> f32 {
        self.label.chars().count() as f32 * LETTER_WIDTH + 16.0
    }
}

pub struct Svg<'a> {
    items: Vec<Item<'a>>,
    width: f32,
}

impl<'a> Svg<'a> {
    /// Constants are left out where there is anything else, since they would crowd out the structure.
    pub fn new(drawing: &'a Drawing) -> Self {
        let shows_constants = drawing.iter().all(|node| node.op == "Const");
        let mut items: Vec<Item> = Vec::new();
        let item = |name, label, class, sources| Item { name, label, class, sources, row: 0, centre: 0.0 };
        for node in drawing.iter().filter(|node| shows_constants || node.op != "Const") {
            let (mut sources, mut hidden) = (Vec::new(), 0);
            for input in node.inputs.iter().filter(|input| !input.is_literal) {
                match items.iter().position(|item| item.name == input.source) {
                    Some(position) => sources.push(position),
                    None if sources.len() >= MOST_INPUTS => hidden += 1,
                    None => {
                        sources.push(items.len());
                        items.push(item(input.source.as_str(), input.type_and_shape.clone(), "outside", Vec::new()));
                    }
                }
            }
            if hidden > 0 {
                sources.push(items.len());
                items.push(item("", format!("{hidden} more"), "outside", Vec::new()));
            }
            let is_fused = crate::ops::find(&node.op).is_some_and(|def| def.expand.is_some());
            items.push(item(node.name.as_str(), node.op.to_string(), if is_fused { "fused" } else { "op" }, sources));
        }
        let mut svg = Self { items, width: 0.0 };
        svg.assign_rows();
        svg.spread_rows();
        svg
    }

    /// Each item goes right above its highest reader, or higher still if that row is full.
    fn assign_rows(&mut self) {
        let (mut heights, mut counts) = (vec![0; self.items.len()], vec![0; 2 * self.items.len() + 1]);
        for position in (0..self.items.len()).rev() {
            while counts[heights[position]] == MOST_IN_A_ROW {
                heights[position] += 1;
            }
            counts[heights[position]] += 1;
            for &source in &self.items[position].sources {
                heights[source] = heights[source].max(heights[position] + 1);
            }
        }
        let top = heights.iter().copied().max().unwrap_or(0);
        self.items.iter_mut().zip(heights).for_each(|(item, height)| item.row = top - height);
    }

    /// From the bottom up, orders each row by where its readers are, and centres it.
    fn spread_rows(&mut self) {
        for row in (0..self.rows()).rev() {
            let pull = |position: usize| {
                let readers = self
                    .items
                    .iter()
                    .filter_map(|item| Some(item.centre + item.sources.iter().position(|&s| s == position)? as f32));
                let (sum, count) = readers.fold((0.0, 0.0), |(sum, count), x| (sum + x, count + 1.0));
                sum / f32::max(count, 1.0)
            };
            let mut members: Vec<(f32, usize)> =
                (0..self.items.len()).filter(|&at| self.items[at].row == row).map(|at| (pull(at), at)).collect();
            members.sort_by(|a, b| a.0.total_cmp(&b.0));
            let width: f32 = members.iter().map(|member| self.items[member.1].width() + GAP).sum();
            let mut left = -width / 2.0;
            for (_, position) in members {
                let room = self.items[position].width() + GAP;
                self.items[position].centre = left + room / 2.0;
                left += room;
            }
            self.width = self.width.max(width + 60.0);
        }
    }

    fn rows(&self) -> usize {
        self.items.iter().map(|item| item.row + 1).max().unwrap_or(0)
    }
}

impl fmt::Display for Svg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.items.is_empty() {
            return f.write_str("<p class=dim>no new node</p>");
        }
        let (width, height) = (self.width.ceil(), self.rows() as f32 * ROW_HEIGHT - (ROW_HEIGHT - BOX_HEIGHT) + 2.0);
        write!(f, "<svg width={width} viewBox='{} -1 {width} {height}' role=img>", -width / 2.0)?;
        let top = |item: &Item| item.row as f32 * ROW_HEIGHT;
        for item in &self.items {
            for source in item.sources.iter().map(|&source| &self.items[source]) {
                let (x1, y1, x2, y2) = (source.centre, top(source) + BOX_HEIGHT, item.centre, top(item));
                // An edge that passes rows bows outward, so that it does not hide behind a chain.
                let bow = if item.row - source.row > 1 { 70f32.copysign(x1 + x2) } else { 0.0 };
                write!(
                    f,
                    "<path d='M{x1:.0} {y1:.0}C{:.0} {:.0} {:.0} {:.0} {x2:.0} {y2:.0}'/>",
                    x1 + bow,
                    y1 + 14.0,
                    x2 + bow,
                    y2 - 14.0
                )?;
            }
        }
        for item in &self.items {
            let (x, y, width) = (item.centre, top(item), item.width());
            write!(f, "<g class={}><title>{}</title>", item.class, Text(item.name))?;
            write!(f, "<rect x={:.0} y={y} width={width:.0} height={BOX_HEIGHT} rx=5 />", x - width / 2.0)?;
            write!(f, "<text x={x:.0} y={}>{}</text></g>", y + 16.0, Text(&item.label))?;
        }
        f.write_str("</svg>")
    }
}
