//! Image files as people send them, and damaged ones.

use rand::{Rng, SeedableRng, rngs::StdRng};
use sconce_models::{Image, Size};

use crate::support::fixture;

const MAX_PIXELS: u64 = 1 << 20;

/// Each has quarters of red and blue above, and of green and white or nothing below.
const FLAGS: [&str; 9] = [
    "flag-alpha.png",
    "flag-palette.png",
    "flag-alpha.webp",
    "flag-lossy.webp",
    "flag-moving.webp",
    "flag-moving.gif",
    "flag-cmyk.jpg",
    "flag-progressive.jpg",
    "flag-rotated.jpg",
];

pub fn file(name: &str) -> Vec<u8> {
    std::fs::read(fixture("images").join(name)).unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    let decoded = Image::open(bytes.to_vec(), MAX_PIXELS).and_then(|image| image.decode());
    decoded.map(drop).unwrap_err().to_string()
}

#[test]
fn every_kind_of_file_comes_out_upright_on_white_in_rgb() {
    for name in FLAGS {
        let image = Image::open(file(name), MAX_PIXELS).unwrap();
        let (pixels, Size { width, height }) = (image.decode().unwrap(), image.size());
        assert_eq!(
            [(width, height), pixels.dimensions()],
            [(64, 32); 2],
            "{name}"
        );
        for (x, y, expected) in [
            (16, 8, [255, 0, 0]),
            (48, 8, [0, 0, 255]),
            (16, 24, [0, 255, 0]),
            (48, 24, [255, 255, 255]),
        ] {
            let found = pixels.get_pixel(x, y).0;
            let is_near = found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) < 8);
            assert!(is_near, "{name} has {found:?} at {x}, {y}");
        }
    }
    let deep = Image::open(file("grey-16-bit.png"), MAX_PIXELS).unwrap();
    assert_eq!(
        deep.decode().unwrap().into_raw(),
        [[0; 3], [64; 3], [128; 3], [255; 3]].concat()
    );
}

#[test]
fn a_size_that_cannot_be_served_is_refused_from_the_header() {
    let png = |width: u32, height: u32| {
        let start = &file("tall.png")[..16];
        [start, &width.to_be_bytes(), &height.to_be_bytes()].concat()
    };
    let mut gif = file("flag-moving.gif");
    gif[6..10].fill(0xee);
    for (bytes, expected) in [
        (
            png(40_000, 40_000),
            "40000 × 40000 pixels, and may have at most 1048576",
        ),
        (png(1, 1001), "at most 1000 times the other"),
        (png(0, 0), "needs at least one"),
        (gif, "61166 × 61166 pixels"),
    ] {
        let message = Image::open(bytes, MAX_PIXELS)
            .map(drop)
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(Image::open(file("flag-cmyk.jpg"), 64 * 32).is_ok());
    assert!(Image::open(file("flag-cmyk.jpg"), 64 * 32 - 1).is_err());
}

#[test]
fn a_file_of_another_kind_or_cut_short_is_refused() {
    for bytes in [&b""[..], b"<svg/>", b"BM\0\0\0\0\0\0"] {
        assert!(refusal(bytes).contains("not a PNG, JPEG, WebP or GIF"));
    }
    for name in [
        "wide.png",
        "flag-rotated.jpg",
        "flag-progressive.jpg",
        "flag-lossy.webp",
    ] {
        let bytes = file(name);
        let message = refusal(&bytes[..bytes.len() - 40]);
        assert!(
            message.contains("check that all of it was sent"),
            "{name}: {message}"
        );
    }
    let with_trailer = [file("flag-rotated.jpg"), b"a phone's video".to_vec()].concat();
    Image::open(with_trailer, MAX_PIXELS)
        .unwrap()
        .decode()
        .unwrap();
}

#[test]
fn a_damaged_file_gives_an_error_or_pixels_of_its_stated_size() {
    let mut rng = StdRng::seed_from_u64(5);
    let mut refused = 0;
    for name in FLAGS {
        for _ in 0..200 {
            let mut bytes = file(name);
            for _ in 0..rng.random_range(1..4) {
                let at = rng.random_range(0..bytes.len());
                bytes[at] = rng.random();
            }
            if rng.random_ratio(1, 5) {
                bytes.truncate(rng.random_range(0..bytes.len()));
            }
            let opened = Image::open(bytes, 1 << 14);
            match opened.and_then(|image| Ok((image.size(), image.decode()?))) {
                Ok((size, pixels)) => assert_eq!((size.width, size.height), pixels.dimensions()),
                Err(_) => refused += 1,
            }
        }
    }
    assert!((400..1700).contains(&refused), "{refused}");
}
