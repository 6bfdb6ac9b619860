//! A command's `uris`.

use std::path::{Component, Path};

use axum::http::Uri;
use gleaner_protocol::mesos::v1::command_info;
use gleaner_protocol::task::Download;

const MOST_URIS: usize = 1000;
const LONGEST_URI_BYTES: usize = 8192;

pub fn downloads(uris: &[command_info::Uri]) -> Result<Vec<Download>, String> {
    if uris.len() > MOST_URIS {
        return Err(format!(
            "command.uris has {} entries, and the limit is {MOST_URIS}; pack the files in an archive",
            uris.len()
        ));
    }
    let read = |(index, uri)| download(uri).map_err(|why| format!("command.uris[{index}].{why}"));
    uris.iter().enumerate().map(read).collect()
}

fn download(uri: &command_info::Uri) -> Result<Download, String> {
    let (source, path) = source(uri.value.trim()).map_err(|why| format!("value {why}"))?;
    let destination = match uri.output_file() {
        "" => path
            .rsplit('/')
            .next()
            .filter(|name| stays_inside(name))
            .ok_or("value ends in no file name; give an output_file")?,
        name if stays_inside(name) && name.len() <= LONGEST_URI_BYTES => name,
        _ => return Err("output_file must be a relative path with no \"..\" in it".into()),
    };
    Ok(Download {
        destination: destination.to_owned(),
        source,
        executable: uri.executable(),
        extract: uri.extract() && !uri.executable(),
    })
}

/// Returns it as the agent reads it, and its path alone.
fn source(value: &str) -> Result<(String, String), String> {
    if value.len() > LONGEST_URI_BYTES || value.contains('\0') {
        return Err(format!(
            "must be at most {LONGEST_URI_BYTES} bytes, and hold no NUL"
        ));
    }
    let local = value
        .strip_prefix("file://localhost")
        .or_else(|| value.strip_prefix("file://"))
        .unwrap_or(value);
    if local.starts_with('/') {
        return Ok((local.to_owned(), local.to_owned()));
    }
    let scheme = local.split_once("://").map(|(scheme, _)| scheme);
    match scheme.map(str::to_ascii_lowercase).as_deref() {
        Some("http" | "https") => {
            let url: Uri = value
                .parse()
                .map_err(|error| format!("is not a URL: {error}"))?;
            Ok((value.to_owned(), url.path().to_owned()))
        }
        Some(other) => Err(format!(
            "has the scheme {other:?}, which gleaner does not support; use a file, http or https"
        )),
        None => Err("must be an absolute path, or a file, http or https URL".into()),
    }
}

fn stays_inside(name: &str) -> bool {
    let path = Path::new(name);
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    path.file_name().is_some() && path.components().all(is_plain) && !name.contains('\0')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(value: &str, output_file: &str) -> Result<(String, String), String> {
        let uri = command_info::Uri {
            value: value.into(),
            output_file: Some(output_file.into()),
            ..command_info::Uri::default()
        };
        download(&uri).map(|it| (it.source, it.destination))
    }

    #[test]
    fn a_download_is_named_after_its_path_unless_told_otherwise() {
        for (value, output_file, source, destination) in [
            ("/opt/a b.tgz", "", "/opt/a b.tgz", "a b.tgz"),
            ("file:///opt/a", "bin/b", "/opt/a", "bin/b"),
            ("file://localhost/opt/a", "", "/opt/a", "a"),
            (
                " https://h/a.zip?k=1/2",
                "",
                "https://h/a.zip?k=1/2",
                "a.zip",
            ),
        ] {
            let expected = (source.to_owned(), destination.to_owned());
            assert_eq!(read(value, output_file), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_be_fetched_or_would_leave_the_sandbox_is_refused() {
        for (value, output_file, cause) in [
            ("hdfs://h/a", "", "\"hdfs\""),
            ("a.tgz", "", "absolute"),
            ("file://a.tgz", "", "absolute"),
            ("http://h/", "", "no file name"),
            ("/opt/..", "", "no file name"),
            ("http://h/a b", "", "not a URL"),
            ("/a", "../a", "output_file"),
            ("/a", "/etc/a", "output_file"),
            ("/a", ".", "output_file"),
        ] {
            let error = read(value, output_file).unwrap_err();
            assert!(error.contains(cause), "{value}: {error}");
        }
    }
}
