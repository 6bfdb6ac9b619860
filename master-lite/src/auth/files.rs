//! Reading the files that operators write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gleaner_protocol::text::decode_saved;

const LARGEST_FILE: u64 = 4 * 1024 * 1024;

pub fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err("it is larger than 4 MiB".into());
    }
    decode_saved(&bytes).map_err(|error| error.to_string())
}
