//! Holds each family's tiles, to the byte, and its markup against those of its reference.

use std::path::Path;

use image::{Rgb, RgbImage};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Layout, Size};
use crate::fields::Fields;
use crate::files;

#[derive(Deserialize)]
struct Case {
    processor: Fields,
    size: (u32, u32),
    /// With one filler for each tile.
    markup: String,
    sha256: String,
}

pub(super) fn assert_tiles_agree<L: Layout>(fixture: &str, layout: impl Fn(&Fields) -> L) {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    let cases: Vec<Case> = files::read_json(&fixtures.join(fixture).join("tilings.json")).unwrap();
    assert!(cases.len() >= 10);
    for case in cases {
        let (layout, (width, height)) = (layout(&case.processor), case.size);
        let markup = layout.markup(Size { width, height }, 0);
        assert_eq!(markup.join(layout.filler()), case.markup, "{:?}", case.size);

        let pattern =
            |x, y| Rgb([x * 7 + y * 3, (x / 3 + y / 5) % 2 * 255, x * y].map(|v| v as u8));
        let mut hash = Sha256::new();
        for tile in layout.cut(&RgbImage::from_fn(width, height, pattern)) {
            hash.update(tile.as_raw());
        }
        let hash: String = hash
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        assert_eq!(hash, case.sha256, "{:?} {:?}", case.size, case.processor);
    }
}
