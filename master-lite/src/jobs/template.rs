//! A batch's placeholders, as GNU parallel reads them. No shell is involved.

use gleaner_protocol::text::OsText;

type Part = fn(&[u8]) -> &[u8];

const PLACEHOLDERS: [(&[u8], Part); 4] = [
    (b"{}", |item| item),
    (b"{.}", without_extension),
    (b"{/}", file_name),
    (b"{/.}", |item| without_extension(file_name(item))),
];

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

fn without_extension(path: &[u8]) -> &[u8] {
    match path.iter().rposition(|byte| matches!(byte, b'.' | b'/')) {
        Some(last) if path[last] == b'.' => &path[..last],
        _ => path,
    }
}

fn placeholder_at(text: &[u8]) -> Option<(&[u8], Part)> {
    PLACEHOLDERS
        .iter()
        .find_map(|(name, part)| Some((text.strip_prefix(*name)?, *part)))
}

pub fn count_placeholders(argument: &OsText) -> usize {
    let text = argument.as_bytes();
    (0..text.len())
        .filter(|start| placeholder_at(&text[*start..]).is_some())
        .count()
}

/// The command for one item. With no placeholder, the item becomes the last argument.
pub fn fill(argv: &[OsText], item: &OsText) -> Vec<OsText> {
    if argv
        .iter()
        .all(|argument| count_placeholders(argument) == 0)
    {
        return argv.iter().chain([item]).cloned().collect();
    }
    argv.iter()
        .map(|argument| fill_argument(argument.as_bytes(), item.as_bytes()).into())
        .collect()
}

fn fill_argument(mut rest: &[u8], item: &[u8]) -> Vec<u8> {
    let mut filled = Vec::new();
    while let Some((byte, after)) = rest.split_first() {
        if let Some((after, part)) = placeholder_at(rest) {
            filled.extend_from_slice(part(item));
            rest = after;
        } else {
            filled.push(*byte);
            rest = after;
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(argv: &[&str], item: &str) -> Vec<String> {
        let argv: Vec<OsText> = argv.iter().map(|argument| (*argument).into()).collect();
        fill(&argv, &item.into())
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    #[test]
    fn placeholders_give_what_gnu_parallel_gives() {
        let cases = [
            ("dir/a.tar.gz", "dir/a.tar|a.tar.gz|a.tar"),
            ("dir.d/plain", "dir.d/plain|plain|plain"),
            ("dir/.hidden", "dir/|.hidden|"),
            ("dir/", "dir/||"),
            ("dot.", "dot|dot.|dot"),
        ];
        for (item, expected) in cases {
            assert_eq!(filled(&["{.}|{/}|{/.}"], item), [expected], "{item}");
        }
    }

    #[test]
    fn an_item_stays_one_literal_argument() {
        let item = "a {} {.} $(b); c";
        assert_eq!(
            filled(&["cat", "{x}", "--in={}"], item),
            ["cat", "{x}", &format!("--in={item}")]
        );
        assert_eq!(filled(&["cat"], item), ["cat", item]);
    }
}
