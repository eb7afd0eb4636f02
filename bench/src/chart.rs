//! The ratios to Erlang, as an SVG.

const LEFT: f64 = 70.0;
const WIDTH: f64 = 480.0;
const ROW: usize = 34;

pub fn draw(ratios: &[(&str, f64)]) -> String {
    let unit = WIDTH / ratios.iter().map(|&(_, ratio)| ratio).fold(1.0, f64::max);
    let bar = |(row, &(name, ratio)): (usize, &(&str, f64))| {
        let (top, length) = (40 + row * ROW, ratio * unit);
        let (line, end) = (top + 17, LEFT + length + 6.0);
        format!(
            r##"<text x="60" y="{line}" text-anchor="end">{name}</text>
<rect x="{LEFT}" y="{top}" width="{length:.0}" height="24" fill="#e8a317"/>
<text x="{end:.0}" y="{line}">{ratio:.2}×</text>
"##
        )
    };
    let bars: String = ratios.iter().enumerate().map(bar).collect();
    let (erlang, bottom) = (LEFT + unit, 40 + ratios.len() * ROW);
    let height = bottom + 10;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="white"/>
<path d="M{erlang:.0} 28V{bottom}" stroke="#555" stroke-dasharray="4"/>
<text x="{erlang:.0}" y="20" text-anchor="middle">Erlang's rate</text>
{bars}</svg>
"##
    )
}
