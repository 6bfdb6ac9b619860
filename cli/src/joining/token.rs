//! `token create`, `token list` and `token revoke`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use gleaner_protocol::dial::{Connection, MasterAddress};
use gleaner_protocol::joining::revoke_reply::Revoked;
use gleaner_protocol::joining::tokens_client::TokensClient;
use gleaner_protocol::joining::{CreateRequest, ListReply, ListRequest, RevokeRequest};
use gleaner_protocol::text::printable;
use serde_json::json;

use super::address;
use crate::args::{Access, TokenCommand};
use crate::client::table::Table;
use crate::client::words::{millis, plural};
use crate::client::{Session, json};
use crate::exit;
use crate::terminal::{print, say};

async fn open(access: Access) -> Result<(Session, TokensClient<Connection>)> {
    let session = Session::open(access).await?;
    let tokens =
        TokensClient::new(session.connection().await?).max_decoding_message_size(usize::MAX);
    Ok((session, tokens))
}

pub async fn execute(command: TokenCommand) -> Result<u8> {
    match command {
        TokenCommand::Create {
            expires,
            uses,
            address,
            access,
        } => create(access, expires, uses, address).await,
        TokenCommand::List { json, access } => {
            let (session, mut tokens) = open(access).await?;
            let listed = session.once(tokens.list(ListRequest {})).await?;
            if json {
                print_json(&listed)
            } else {
                print_tables(&listed)
            }
        }
        TokenCommand::Revoke { id, access } => revoke(access, id).await,
    }
    .map(|()| exit::SUCCESS)
}

/// The addresses by which this client reaches the masters, or if they are here, this host's.
fn guess(masters: &[MasterAddress]) -> Vec<String> {
    let remote = masters
        .iter()
        .filter_map(MasterAddress::authority)
        .filter(|authority| {
            masters.len() > 1
                || !["127.", "localhost:", "[::1]"]
                    .iter()
                    .any(|start| authority.starts_with(start))
        });
    let remote: Vec<String> = remote.map(str::to_owned).collect();
    if remote.is_empty() {
        return address::of_this_host()
            .iter()
            .map(ToString::to_string)
            .collect();
    }
    remote
}

async fn create(
    access: Access,
    expires: Duration,
    uses: u32,
    addresses: Vec<String>,
) -> Result<()> {
    let request = CreateRequest {
        lifetime_ms: millis(expires),
        uses,
        addresses,
        guessed_addresses: guess(&access.master),
    };
    let (session, mut tokens) = open(access).await?;
    let reply = session.once(tokens.create(request)).await?;
    let token = reply.token.context("the master's reply names no token")?;
    reply.notes.iter().for_each(|note| say(printable(note)));
    say(format_args!(
        "{} lets {} join {} within {}. There, run `sudo gleaner join` and paste this:",
        token.id,
        plural(uses, "host"),
        printable(&token.addresses.join(",")),
        humantime::format_duration(expires)
    ));
    Ok(print(reply.secret_text)?)
}

async fn revoke(access: Access, name: String) -> Result<()> {
    // Somebody who has only the token's text can revoke it too.
    let name = name
        .parse()
        .map_or(name, |token: gleaner_protocol::dial::Token| {
            token.credential.principal
        });
    let (session, mut tokens) = open(access).await?;
    let reply = session.once(tokens.revoke(RevokeRequest { name })).await?;
    match reply.revoked.context("the master's reply names nothing")? {
        Revoked::Token(token) => say(format_args!(
            "revoked {}; hosts that joined with it stay",
            token.id
        )),
        Revoked::Host(host) => say(format_args!(
            "revoked {} ({}). Tasks that run there go on; give up on them with `gleaner mark-gone {}`",
            host.id,
            printable(&host.hostname),
            printable(if host.agent_id.is_empty() {
                &host.hostname
            } else {
                &host.agent_id
            })
        )),
    }
    Ok(())
}

fn time(millis: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

fn print_tables(listed: &ListReply) -> Result<()> {
    let mut tokens = Table::with_header(&["TOKEN", "USES LEFT", "EXPIRES", "MADE BY", "ADDRESS"]);
    for token in &listed.tokens {
        tokens.push([
            &token.id,
            &token.uses_left.to_string(),
            &time(token.expires_ms),
            &token.created_by,
            &token.addresses.join(","),
        ]);
    }
    let mut hosts = Table::with_header(&["JOINED HOST", "HOSTNAME", "STATE", "JOINED", "WITH"]);
    for host in &listed.hosts {
        let state = if host.connected { "connected" } else { "away" };
        hosts.push([
            &host.id,
            &host.hostname,
            state,
            &time(host.joined_ms),
            &host.token_id,
        ]);
    }
    match (listed.tokens.is_empty(), listed.hosts.is_empty()) {
        (true, true) => {
            say("there are no tokens, and no host has joined; see `gleaner token create`")
        }
        (false, true) => print(tokens)?,
        (true, false) => print(hosts)?,
        (false, false) => print(format_args!("{tokens}\n\n{hosts}"))?,
    }
    Ok(())
}

fn print_json(listed: &ListReply) -> Result<()> {
    let tokens = listed.tokens.iter().map(|token| {
        json!({
            "id": token.id,
            "uses_left": token.uses_left,
            "created": time(token.created_ms),
            "expires": time(token.expires_ms),
            "created_by": token.created_by,
            "addresses": token.addresses,
        })
    });
    let hosts = listed.hosts.iter().map(|host| {
        json!({
            "id": host.id,
            "hostname": host.hostname,
            "agent_id": Some(&host.agent_id).filter(|id| !id.is_empty()),
            "connected": host.connected,
            "joined": time(host.joined_ms),
            "token_id": host.token_id,
        })
    });
    json::print(&json!({ "tokens": Vec::from_iter(tokens), "hosts": Vec::from_iter(hosts) }))
}
