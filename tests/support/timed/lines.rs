// A program that times its own lines. Usage: lines SECONDS. It prints "line N: PERCENT" for each.
use std::collections::BTreeMap;
use std::time::Instant;

fn main() {
    let seconds: f64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let (began, mut spent, mut cells) = (Instant::now(), BTreeMap::new(), vec![1.0f64; 300_000]);
    let mut lap = |line: u32, since: Instant| *spent.entry(line).or_insert(0.0) += since.elapsed().as_secs_f64();
    while began.elapsed().as_secs_f64() < seconds {
        let since = Instant::now();
        cells.iter_mut().enumerate().for_each(|(place, cell)| *cell = (*cell + place as f64).sin());
        lap(line!() - 1, since);
        let since = Instant::now();
        cells.sort_by(f64::total_cmp);
        lap(line!() - 1, since);
    }
    for (line, own) in spent {
        println!("line {}: {:.1}", line, 100.0 * own / began.elapsed().as_secs_f64());
    }
}
